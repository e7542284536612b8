"""What a replayed error has in place of a class that is not loaded, or of a part that has no stored form.

`except` compares classes, so a class stands in only for an inner error, or for one that no import could bring. It
inherits from the recorded bases, which are found as any stored class is.
"""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any, NoReturn

from durable._format.classes import STANDS_IN, Refused, find, reference

_BOTOCORE = "botocore.errorfactory"
_LOCAL = "<locals>"


class LeftOut:
    """A part of an error that was not stored. It prints as the part did, if the error's own text showed that."""

    def __init__(self, kind: str, as_repr: str | None = None, as_str: str | None = None) -> None:
        self.stored = [kind, as_repr, as_str]

    def __repr__(self) -> str:
        return self.stored[1] or f"<{self.stored[0]}>"

    def __str__(self) -> str:
        return self.stored[2] or repr(self)

    def __getattr__(self, name: str) -> NoReturn:
        kind = vars(self).get("stored", ["object"])[0]
        raise AttributeError(
            f"This {kind} is part of a replayed error, and has no stored form, so its {name!r} is not known. Read it "
            "inside the step, or use durable.register."
        )


def kind_name(part: object) -> str:
    return str(part.stored[0]) if isinstance(part, LeftOut) else type(part).__name__


def lineage(cls: type, *, is_inner: bool) -> dict[str, Any]:
    """What a stand-in for this class would need. Nothing, if a handler could name it: then it must be the real one."""
    if cls.__module__ == "builtins" or (_has_a_place(cls) and not is_inner):
        return {}
    bases: list[type] = [base for base in cls.__mro__[1:] if issubclass(base, BaseException)]
    found: dict[str, Any] = {
        "bases": [reference(base) for base in bases if _has_a_place(base) or _LOCAL in base.__qualname__]
    }
    if cls.__module__ == _BOTOCORE:
        services = (service.__name__ for service in _services() if vars(service).get(cls.__name__) is cls)
        found["service"] = vars(cls).get(STANDS_IN) or next(services, "")
    return found


def error_class(name: str, tree: dict[str, Any], *, is_inner: bool) -> type[BaseException]:
    module, _, qualname = name.partition(":")
    if module == _BOTOCORE and "botocore" in sys.modules:
        return _for_botocore(qualname, tree.get("service", ""))
    try:
        return _exception(name)
    except Refused:
        if "bases" not in tree:
            raise
    bases: list[type] = []
    for base in tree["bases"]:
        try:
            cls = _exception(base)
        except Refused:
            if is_inner or _LOCAL in base:
                continue
            raise  # A handler could name this base.
        if not any(issubclass(lower, cls) for lower in bases):
            bases.append(cls)
    return _stand_in(module, qualname, bases, tree.get("says"))


def _stand_in(
    module: str, qualname: str, bases: list[type], says: str | None, service: str = ""
) -> type[BaseException]:
    if not bases:
        raise Refused(f"needs the class {qualname!r}, and none of its bases is loaded")
    members: dict[str, Any] = {"__module__": module, "__qualname__": qualname, STANDS_IN: service}
    if says is not None:
        members["__str__"] = lambda _: says
    return type(qualname.rpartition(".")[2], tuple(bases), members)


def _exception(name: str) -> type[BaseException]:
    cls = find(name)
    if not issubclass(cls, BaseException):
        raise ValueError(f"{name!r} was recorded as an exception, and that class is not one")
    return cls


def _has_a_place(cls: type) -> bool:
    found: object = sys.modules.get(cls.__module__)
    for part in cls.__qualname__.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found is cls


# botocore makes a service's error classes when a client first needs one, and again for each session. On a replay that
# is often the handler's own `except s3.exceptions.NoSuchKey`, which is evaluated after the error has been raised. So
# the stand-in inherits from each class of its name and service that exists, and gains each one that is made later.


def _for_botocore(name: str, service: str) -> type[BaseException]:
    factory = import_module(_BOTOCORE)
    factory.BaseClientExceptions.__init_subclass__ = classmethod(_join_stand_ins)
    cls = _stand_in(_BOTOCORE, name, [factory.ClientError], None, service)
    for each in _services():
        _join(cls, each)
    return cls


def _services() -> list[type]:
    return type.__subclasses__(sys.modules[_BOTOCORE].BaseClientExceptions) if _BOTOCORE in sys.modules else []


def _join_stand_ins(service: type) -> None:
    for cls in sys.modules[_BOTOCORE].ClientError.__subclasses__():
        if cls.__module__ == _BOTOCORE and STANDS_IN in vars(cls):
            _join(cls, service)


def _join(cls: type, service: type) -> None:
    """Format 1 does not name the service."""
    real = vars(service).get(cls.__name__)
    is_its_own = isinstance(real, type) and vars(cls)[STANDS_IN] in ("", service.__name__)
    if is_its_own and real and not issubclass(cls, real):
        cls.__bases__ = (real, *cls.__bases__)
