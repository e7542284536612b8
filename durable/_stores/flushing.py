"""Making files and folders survive the loss of the machine."""

from __future__ import annotations

import os

from durable._platform import TO_FLUSH, WINDOWS, flush
from durable._stores import privacy


def flush_path(path: str) -> None:
    """Flush a file, or the entries of a folder."""
    if WINDOWS and os.path.isdir(path):  # NTFS logs a folder's entries, and flushing a new file flushes its own.
        return
    descriptor = os.open(path, TO_FLUSH)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(path: str) -> None:
    """Create a folder and those above it, flushing the parent of each."""
    if not os.path.isdir(path):
        make_folder(os.path.dirname(path))
        os.makedirs(path, privacy.FOLDER, exist_ok=True)
        flush_path(os.path.dirname(path))


def write_flushed(path: str, content: bytes) -> None:
    """Write a file that always has the same content, so that racing writers need no lock."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, privacy.FILE), "wb") as file:
        file.write(content)
        file.flush()
        flush(file.fileno())
    flush_path(os.path.dirname(path))
