"""Naming a class in stored data, and finding it again without letting the data choose what is imported."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import PurePath
from typing import Any, TypeVar

from durable._errors import UsageError

T = TypeVar("T")
_SCRIPT = "__main__"
STANDS_IN = "_durable_stands_in"
"""Marks a class that was made in place of one that is not loaded."""
_SDK_PACKAGES = ("openai.types", "openai.lib.streaming", "anthropic.types", "anthropic.lib.streaming")
"""The SDKs load these lazily, so a replay may meet their classes before any request has loaded them."""


class Refused(Exception):
    """A value has no stored form, or stored data has no value. `path` grows as this travels outward."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[str] = []


@dataclass(frozen=True)
class Custom:
    name: str
    encode: Callable[[Any], object]
    decode: Callable[[Any], object]
    digest: Callable[[Any], object]


custom: dict[type, Custom] = {}
custom_named: dict[str, Custom] = {}
_packages: set[str] = set()
_known: dict[str, type] = {}


def register(
    target: type[T] | str,
    /,
    *,
    encode: Callable[[T], object] | None = None,
    decode: Callable[[Any], T] | None = None,
    digest: Callable[[T], object] | None = None,
    name: str | None = None,
) -> Any:
    """Make more values recordable. It returns `target`, so that `@register` on a class keeps the class.

    Args:
        target: A class, or the name of a package whose modules may be imported to rebuild a recorded value. A class
            alone is enough for a dataclass, enum, named tuple or model that is defined inside a function.
        encode: Turns an instance of exactly this class into a recordable value.
        decode: Turns that value back into an instance.
        digest: Picks what identifies an instance as an argument. It defaults to `encode`.
        name: What the class is stored as, so that it can be renamed. It defaults to its `__qualname__`.
    """
    if isinstance(target, str):
        _packages.add(target)
    elif encode and decode:
        if target.__module__ == "builtins":
            raise UsageError(f"The built-in type {target.__name__} cannot be registered. Wrap it in a class of yours.")
        name = name or target.__qualname__
        for other, entry in custom.items():
            if entry.name == name and module_of(other) != module_of(target):
                raise UsageError(f"{name!r} is already registered for {other!r}. Give this class another name=.")
        custom[target] = custom_named[name] = Custom(name, encode, decode, digest or encode)
    elif encode or decode or digest or name:
        raise UsageError(f"register({target.__qualname__}, ...) needs both encode= and decode=.")
    else:
        _known[f"{module_of(target)}:{target.__qualname__}"] = target
    return target


def module_of(thing: Any) -> str:
    """The name under which the module of a class or function is imported, even while it runs as a script."""
    name = str(thing.__module__)
    if name not in (_SCRIPT, "__mp_main__"):
        return name
    script = sys.modules[name]
    if spec := getattr(script, "__spec__", None):
        return str(spec.name)
    return PurePath(getattr(script, "__file__", _SCRIPT)).stem


def full_module_of(thing: Any) -> str:
    """The same with the packages that its file lies in, which a script, or a module that it imports, does not name."""
    name = module_of(thing)
    file = _file_of(thing.__module__)
    if "." in name or os.path.basename(file) != f"{name}.py":
        return name
    folder = os.path.dirname(file)
    while os.path.basename(folder) and os.path.isfile(os.path.join(folder, "__init__.py")):
        folder, package = os.path.split(folder)
        name = f"{package}.{name}"
    return name


@lru_cache(4096)
def reference(cls: type) -> str:
    """`module:qualname`, under the shortest package that exports the class, since inner modules move about."""
    parts = str(cls.__module__).split(".")
    for length in range(1, len(parts)):
        if _inside(package := ".".join(parts[:length]), cls.__qualname__) is cls:
            return f"{package}:{cls.__qualname__}"
    name = f"{module_of(cls)}:{cls.__qualname__}"
    if _inside(cls.__module__, cls.__qualname__) is cls or _known.get(name) is cls or issubclass(cls, BaseException):
        return name
    raise Refused(
        f"is a {cls.__qualname__}, a class that another process could not find by name. Define it at the top level "
        "of a module, or pass it to durable.register"
    )


def find(name: str) -> type:
    """The class that `reference` named."""
    module, _, qualname = name.partition(":")
    found = _known.get(name) or _in_script(module, qualname) or _inside(module, qualname)
    if found is None and module not in sys.modules and _may_import(module):
        import_module(module)
        found = _inside(module, qualname)
    found = found or next(_elsewhere(module, qualname), None)
    if found is None:
        raise Refused(
            f"needs the class {name!r}, which is not loaded. Import its module before the run, or allow its package "
            f"with durable.register({module.partition('.')[0]!r})"
        )
    return found


def _inside(module: str, qualname: str) -> type | None:
    found: object = sys.modules.get(module)
    for part in qualname.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # Not getattr: a module's __getattr__ may import.
    return found if isinstance(found, type) else None


def _in_script(module: str, qualname: str) -> type | None:
    found = _inside(_SCRIPT, qualname)
    if not (found and found.__module__ == _SCRIPT and same_module(module_of(found), module)):
        return None
    # The script `billing.py` and a loaded `payroll.billing` are one module only if they are one file.
    return found if module not in sys.modules or _file_of(module) == _file_of(_SCRIPT) else None


def _file_of(module: str) -> str:
    file = getattr(sys.modules.get(module), "__file__", None)
    return os.path.realpath(file) if file else ""


def _elsewhere(module: str, qualname: str) -> Iterator[type]:
    """A script that is now imported as part of a package, or an exception class that has no place in its module."""
    if "." not in module:
        scripts = {_inside(name, qualname) for name in list(sys.modules) if name.endswith(f".{module}")} - {None}
        if len(scripts) == 1:
            yield from filter(None, scripts)
    pending: list[type] = [BaseException]
    while pending:
        cls = pending.pop()
        if cls.__qualname__ == qualname and STANDS_IN not in vars(cls) and same_module(module_of(cls), module):
            yield cls
        pending += type.__subclasses__(cls)


def same_module(one: str, other: str) -> bool:
    return one == other or one.endswith(f".{other}") or other.endswith(f".{one}")


def _may_import(module: str) -> bool:
    allowed = [*_packages, *(package for package in _SDK_PACKAGES if package.partition(".")[0] in sys.modules)]
    runs_a_program = module.rpartition(".")[2] == _SCRIPT
    return not runs_a_program and any(f"{module}.".startswith(f"{package}.") for package in allowed)
