"""Importing what `--app` names, and choosing the journal that its workflows run on."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from pathlib import Path

from durable import Journal, StoreError, UsageError
from durable._cli import terminal
from durable._cli.options import Shared
from durable._format.trees import describe
from durable._journal.backend import Backend
from durable._ops.workflow import registry
from durable._stores import program


def load(shared: Shared, apps: list[str]) -> Journal:
    if file := next(filter(None, (_file_of(app.strip()) for app in apps)), None):
        program.this.source = program.source_folder(
            str(file)
        )  # Its default journal is the one that it has as a script.
    if shared.url is not None:
        os.environ["DURABLE_URL"] = shared.url  # So that a bare `Journal()` in the app is this one too.
    # Opened before the import, since the app's own `Journal()` would create a journal at a mistyped URL.
    named = shared.journal if "DURABLE_URL" in os.environ else None
    sys.path.insert(0, os.getcwd())
    for app in apps:
        _import(app.strip())
    workflows = [workflow for modules in registry.values() for workflow in modules.values()]
    if not workflows:
        terminal.note(f"warning: {', '.join(apps)} defines no @workflow.")
    theirs = list(dict.fromkeys(workflow.backend for workflow in workflows if workflow.backend))
    if named:
        fitting = [backend for backend in theirs if backend.same_as(named._backend)]
    else:
        fitting = [backend for backend in theirs if shared.namespace in (None, backend.namespace)]
    if not all(backend.same_as(fitting[0]) for backend in fitting):
        raise UsageError(f"The app has several journals: {_listed(fitting)}. Pick one with --url and --namespace.")
    if fitting:
        # A workflow keeps its journal's backend, which holds the hooks and the clock. The app's object may be gone.
        shared.journal = Journal.__new__(Journal)
        shared.journal._backend = fitting[0]
    elif theirs:
        terminal.note(f"warning: The app's workflows use {_listed(theirs)}, and this command uses {shared.where}.")
    return shared.journal


def _listed(backends: list[Backend]) -> str:
    return ", ".join(dict.fromkeys(map(str, backends)))


def _file_of(app: str) -> Path | None:
    return Path(os.path.abspath(os.path.expanduser(app))) if app.endswith(".py") or os.sep in app else None


def _import(app: str) -> None:
    path = _file_of(app)
    name = _put_on_path(path) if path else app
    if not all(name.split(".")) or ":" in name:
        raise UsageError(f"--app takes a module such as shop.agent, or a file such as agent.py, and not {app!r}.")
    try:
        module = import_module(name)
    except StoreError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise UsageError(f"There is no module {name!r} in {os.getcwd()} or on Python's path.") from error
        raise UsageError(
            f"Importing {app} raised {describe(error).rstrip('.')}. Keep what starts the program under "
            '`if __name__ == "__main__":`, and pass -v for the traceback.'
        ) from error
    if path and not (module.__file__ and path.samefile(module.__file__)):
        raise UsageError(f"{app} cannot be imported, since another module is called {name!r}. Rename the file.")


def _put_on_path(path: Path) -> str:
    """The file's name as a module. Its neighbours can then be imported, as when it runs as a script."""
    if path.suffix != ".py" or not path.is_file():
        raise UsageError(f"There is no Python file {path}. Give --app a .py file, or a module's name.")
    if "." in path.stem:
        raise UsageError(f"Python cannot import {path.name}, since its name has another dot. Rename the file.")
    parts, folder = [] if path.stem == "__init__" else [path.stem], path.parent
    while (folder / "__init__.py").exists() and folder.name:
        parts, folder = [folder.name, *parts], folder.parent
    sys.path.insert(0, str(folder))
    return ".".join(parts)
