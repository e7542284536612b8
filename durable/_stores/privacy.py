"""A journal holds prompts, results and the right to approve, so its files are private to their owner."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from durable._platform import WINDOWS

FILE = 0o600
FOLDER = 0o700


def make_folders(path: str) -> None:
    """`os.makedirs` would give its mode to the last folder alone."""
    if not os.path.isdir(path):
        make_folders(os.path.dirname(path.rstrip("/")))
        os.makedirs(path, FOLDER, exist_ok=True)


def is_public(path: str) -> bool:
    if WINDOWS:  # A mode says nothing there. A file has the rights of its folder, and `FOLDER` makes a private one.
        return False
    with suppress(OSError):
        return bool(os.stat(path).st_mode & stat.S_IRWXO)
    return False


def make_private(*paths: str) -> None:
    """Close what is open to every user. What is shared with a group alone was meant to be, and stays so."""
    for path in filter(is_public, paths):
        with suppress(OSError):  # It may be another user's, or on a read-only disk, and can still be read.
            os.chmod(path, os.stat(path).st_mode & stat.S_IRWXU)
