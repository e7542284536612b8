"""Which program this process is, and where it was started.

Both are noted when the kit is imported, since a tool may call `os.chdir` at any time after that. A child of
`multiprocessing` is the same program in whatever folder it starts, so it takes over its parent's notes.
"""

from __future__ import annotations

import inspect
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

_HANDED_DOWN = "_DURABLE_PROGRAM"
_WORKER_STARTS = ("from multiprocessing.spawn import", "from multiprocessing.forkserver import")
"""In the command with which `multiprocessing` starts a new interpreter."""
_COMMANDS = ("/usr/bin", "/usr/local/bin", "~/.local/bin")


@dataclass
class Program:
    start: str | None
    """The current folder at the start, unless it had been deleted."""
    source: str | None
    """The folder of its own code. A notebook and an installed package have none."""
    url: str | None
    """`DURABLE_URL` at the start."""
    chosen: dict[str, str] = field(default_factory=dict)
    """The journal that each relative path has led to."""

    def choose(self, relative: str, path: str) -> str:
        self.chosen[relative] = path
        self.hand_down()
        return path

    def hand_down(self) -> None:
        os.environ[_HANDED_DOWN] = json.dumps({"pid": os.getpid(), "argv": sys.argv, "program": asdict(self)})


def current_folder() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


def source_folder(file: str, package: str = "") -> str:
    """The folder from which this file is imported: its own, or the one above its packages."""
    folder = Path(file).resolve().parent
    for name in reversed(package.split(".")):
        if name and folder.name == name:
            folder = folder.parent
    while folder.name and os.path.exists(folder / "__init__.py"):
        folder = folder.parent
    return str(folder)


def is_wholly_installed() -> bool:
    """Whether this call comes from installed packages alone, with no script, notebook or prompt behind it."""
    files = (module.get("__file__") for module in _callers() if not _is_the_kit(module))
    return all(isinstance(file, str) and _is_installed(file) for file in files)


def _callers() -> Iterator[dict[str, Any]]:
    frame = inspect.currentframe()
    while frame:
        yield frame.f_globals
        frame = frame.f_back


def _is_the_kit(module: dict[str, Any]) -> bool:
    ours = (
        "durable",
        "durable_celery",
        "durable_langchain",
        "durable_openai_agents",
        "durable_praisonai",
        "durable_pydantic_ai",
        "durable_pytest",
    )
    return str(module.get("__package__")).partition(".")[0] in ours


def _is_installed(file: str) -> bool:
    path = Path(os.path.abspath(file))
    commands = [os.path.dirname(sys.executable), *map(os.path.expanduser, _COMMANDS)]
    return (
        not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        or path.is_relative_to(os.path.dirname(os.__file__))
        or path.parent.suffix == ".exe"  # On Windows, an installed command is an archive with its script inside.
        or any(path.resolve().parent == Path(folder).resolve() for folder in commands)
    )


def _own_source() -> str | None:
    """From the script or, under a launcher such as uvicorn or Celery, from the module that the launcher imported."""
    script = getattr(sys.modules.get("__main__"), "__dict__", {})
    for module in (script, *reversed(list(_callers()))):
        file = module.get("__file__")
        if isinstance(file, str) and os.path.isfile(file) and not (_is_the_kit(module) or _is_installed(file)):
            return source_folder(file, module.get("__package__") or "")
    return None


def _this_program() -> Program:
    # Any other child inherits the variable too, but is a program of its own.
    is_worker = any(start in word for start in _WORKER_STARTS for word in sys.orig_argv)
    if is_worker and _HANDED_DOWN in os.environ:
        above = json.loads(os.environ[_HANDED_DOWN])
        if above["pid"] == os.getppid() or above["argv"] == sys.argv:  # A fork server stands between the two.
            return Program(**above["program"])
    return Program(current_folder(), _own_source(), os.environ.get("DURABLE_URL"))


this = _this_program()
this.hand_down()
