"""Finding the journal that a program means, when it gives no URL or a relative one.

An empty journal re-arms every key. So a journal that exists is preferred to a new one, two that exist are never chosen
between, and the answer stands for the rest of the process.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from durable._errors import StoreError
from durable._platform import ABSOLUTE_URL, is_for_everyone
from durable._stores import program
from durable._stores.flushing import make_folder, write_flushed

_DEFAULT = os.path.join(".durable", "journal.db")
_ELSEWHERE = os.path.join(".durable", "elsewhere")
"""A folder of files, each with the path of a journal that this project has used outside its own root."""
_RELATIVE = os.path.join(".durable", "relative")
"""A folder of such notes for each relative path that this project has used."""
_PROJECT_MARKS = (".git", "pyproject.toml")
_NO_URL = ""


def default_path(*, create: bool | None) -> str:
    """The file of the default journal, which may not exist yet."""
    this = program.this
    if chosen := this.chosen.get(_NO_URL):
        return chosen
    folders = _up_to_project()
    own = os.path.realpath(folders[-1] / _DEFAULT)
    # A journal in the folder that the program is run from may hold its keys, even outside the project.
    places = [*folders, this.start, program.current_folder()]
    found = _only(_existing(places, _DEFAULT), "The default journal")
    found = found or _only(_still_there(folders[-1], _ELSEWHERE, own), "The default journal")
    if found is None and create is False:
        return own
    if found is None and create is None and not (this.source or _is_project(folders[-1])):
        _refuse_if_installed(own)
    if found and found != own and create is not False:
        with suppress(OSError):  # A project that is read-only cannot make a second one.
            _note(folders[-1] / _ELSEWHERE, found)
    return this.choose(_NO_URL, found or own)


def relative_path(relative: str, url: str) -> str:
    """The file that the relative path in `url` means."""
    this, relative = program.this, os.path.normpath(relative)
    if (chosen := this.chosen.get(relative)) and os.path.isfile(chosen):
        return chosen
    current = program.current_folder()
    # Whoever sets the variable means the folder that they start the program in. Code means the one that it is in.
    base = this.start if url == (this.url or "").strip() else current
    root, notes = _up_to_project()[-1], _notes_of(relative)
    existing = _existing([base, current, this.start, this.source, root], relative)
    existing |= set(filter(os.path.isfile, _noted(root, notes)))
    if found := _only(existing, f"The relative path {relative!r}"):
        return this.choose(relative, found)
    new = os.path.realpath(os.path.join(_required(base), relative))
    if new not in _noted(root, notes):  # One that was deleted may be started afresh in the same place.
        _still_there(root, notes, new)
    return this.choose(relative, new)


def note_relative(relative: str, path: str) -> None:
    """Note where a relative path has led. This comes before the journal is made, so that no crash leaves it unnoted.

    A folder outside the project, such as a test's or a job's scratch folder, was chosen to keep its files apart.
    """
    root, relative = _up_to_project()[-1], os.path.normpath(relative)
    notes = _notes_of(relative)
    noted = _noted(root, notes)
    # Every start looks in the root.
    if (
        path in noted
        or not Path(path).is_relative_to(root)
        or (path == os.path.realpath(root / relative) and not noted)
    ):
        return
    try:
        _note(root / notes, os.path.relpath(path, root))  # So that the project can be moved or copied.
    except OSError as error:
        if not os.path.isfile(path):
            raise StoreError(
                f"No journal was made at {path}: its place cannot be noted in {root / _RELATIVE} ({error.strerror}), "
                f"so a start from another folder would not find it. Give its absolute path, as in {ABSOLUTE_URL}."
            ) from error


def _notes_of(relative: str) -> str:
    return os.path.join(_RELATIVE, _short_name(relative))


def _short_name(path: str) -> str:
    return sha256(os.fsencode(path)).hexdigest()[:16]


def _up_to_project() -> list[Path]:
    """The folders from the program's own up to the root of its project, which is the last."""
    first = Path(_required(program.this.source or program.this.start))
    folders = [first]
    for folder in first.parents:
        if is_for_everyone(folder):
            break
        folders.append(folder)
    for is_root in (_is_project, _has_journal):
        for count, folder in enumerate(folders, 1):
            if is_root(folder):
                return folders[:count]
    return [first]


def _is_project(folder: Path) -> bool:
    return any(os.path.exists(folder / mark) for mark in _PROJECT_MARKS)


def _has_journal(folder: Path) -> bool:
    return os.path.exists(folder / _DEFAULT) or os.path.exists(folder / _ELSEWHERE)


def _existing(folders: Iterable[Path | str | None], relative: str) -> set[str]:
    found = set()
    for path in (os.path.join(folder, relative) for folder in folders if folder):
        # Another user's journal is private, and must not pass for one that is missing.
        is_hidden = os.path.isdir(os.path.dirname(path)) and not os.access(os.path.dirname(path), os.X_OK)
        if is_hidden or os.path.isfile(path):
            found.add(os.path.realpath(path))
    return found


def _only(paths: set[str], what: str) -> str | None:
    if len(paths) > 1:
        raise StoreError(
            f"{what} could be {' or '.join(sorted(paths))}, and each has its own keys. Name the right one by its "
            f"absolute path, as in DURABLE_URL={ABSOLUTE_URL}, or move the other away."
        )
    return next(iter(paths), None)


def _note(notes: Path, path: str) -> None:
    """Let a start from another folder find this journal too."""
    make_folder(str(notes))
    write_flushed(str(notes / _short_name(path)), os.fsencode(path))


def _noted(root: Path, notes: str) -> set[str]:
    try:
        paths = {os.fsdecode(note.read_bytes()) for note in (root / notes).glob("[!.]*")} - {""}
    except OSError as error:
        raise StoreError(
            f"The notes of where this project's journal is, in {root / notes}, cannot be read ({error.strerror}). "
            "Run as their owner, or give the journal's absolute path."
        ) from error
    return {os.path.realpath(root / path) for path in paths}


def _still_there(root: Path, notes: str, new: str) -> set[str]:
    """The noted journals that exist. If all have gone, an empty one at `new` must not take their place."""
    paths = _noted(root, notes)
    found = set(filter(os.path.isfile, paths))
    if paths and not found:
        raise StoreError(
            f"This project's journal was at {' or '.join(sorted(paths))}, and has gone. Move it to {new} "
            f"or, to start with an empty one, delete {root / notes}."
        )
    return found


def _refuse_if_installed(path: str) -> None:
    if program.is_wholly_installed():
        raise StoreError(
            "This program is installed and was started outside any project, so a default journal would depend on the "
            f"folder that it is started in. Set DURABLE_URL or, to keep the journal at {path}, run `durable init` here."
        )


def _required(folder: str | None) -> str:
    if folder is None:
        raise StoreError("The current folder has been deleted. Give the journal's absolute path, in DURABLE_URL.")
    return folder
