"""Whether a function that another module recorded under this name is this one, moved, or a namesake.

It has moved if that module no longer defines it. The name of the module comes from the journal, so it is not imported.
"""

from __future__ import annotations

import ast
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from durable._declare.layers import layers
from durable._format.classes import module_of, same_module


def home_of(function: object) -> str:
    """The module of a function that goes by the name in its `def`. One that was given a name has none."""
    body = layers(function)[-1]
    code = getattr(body, "__code__", None)
    return module_of(body) if code and code.co_qualname == getattr(function, "__qualname__", None) else ""


def has_namesake_in(module: str, function: object) -> bool:
    """This may read a file, so it blocks."""
    body = layers(function)[-1]
    name, home = body.__qualname__.partition(".")[0], module_of(body)
    is_script = "." not in module or "." not in home
    if module == home:
        return False
    if loaded := sys.modules.get(module):
        # A module that imports the function from its new home holds the very same object.
        return name in vars(loaded) and vars(loaded)[name] is not body.__globals__.get(name)
    if is_script and same_module(module, home):
        return False
    return name in _defined_in(module)


def _defined_in(module: str) -> set[str]:
    spec, folders = None, None
    for part in module.split("."):
        spec = PathFinder.find_spec(part, folders)
        if spec is None:
            return set()
        folders = list(spec.submodule_search_locations or ())
    try:
        tree = ast.parse(Path(spec.origin).read_bytes() if spec and spec.origin else b"")
    except (OSError, SyntaxError, ValueError):
        return set()
    return {
        node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
    }
