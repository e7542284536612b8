"""Exceptions, taken apart and rebuilt without calling their constructors, whose signatures seldom match `args`."""

from __future__ import annotations

import sys
from types import MemberDescriptorType
from typing import Any

from durable._format.classes import Refused

_HTTP_LIBRARIES = ("httpx", "httpx2")
_LEFT_OUT = {"__suppress_context__", "obj"}  # AttributeError.obj is whatever object lacked the attribute.


def take_apart(error: BaseException) -> tuple[list[object], dict[str, object]]:
    """The arguments and the attributes."""
    if _is_validation_error(type(error)):
        failed: Any = error
        lines = [[line["type"], line["msg"], line["loc"], line["input"]] for line in failed.errors()]
        return [failed.title, *(part for line in lines for part in line)], {}
    if isinstance(error, BaseExceptionGroup):
        return [error.message, list(error.exceptions)], dict(vars(error))
    slots = {name: getattr(error, name, None) for name in _slots(type(error))}
    return list(error.args), {name: item for name, item in slots.items() if item is not None} | vars(error)


def build(cls: Any, args: list[Any], attributes: dict[str, Any]) -> Any:
    if _is_validation_error(cls):
        custom = sys.modules["pydantic_core"].PydanticCustomError
        lines = zip(args[1::4], args[2::4], args[3::4], args[4::4], strict=True)
        errors = [{"type": custom(kind, message), "loc": loc, "input": given} for kind, message, loc, given in lines]
        return cls.from_exception_data(args[0], errors)
    built_in = next(base for base in _layouts(cls) if base.__module__ == "builtins")
    error = built_in.__new__(cls, *args) if issubclass(cls, BaseExceptionGroup) else built_in.__new__(cls)
    object.__setattr__(error, "args", tuple(args))
    slots = _slots(cls)
    for name, item in attributes.items():
        if name in slots:
            object.__setattr__(error, name, item)
        else:
            vars(error)[name] = item
    return error


def http_message(value: Any) -> tuple[str, object] | None:
    """The tag and data of the request or response that an SDK's error carries, less whatever may be a credential."""
    library, name = type(value).__module__.partition(".")[0], type(value).__name__
    if library not in _HTTP_LIBRARIES:
        return None
    if name == "Request":
        return f"request {library}", [value.method, str(value.url.copy_with(query=None, userinfo=b""))]
    if name == "Headers":
        # The body is kept decoded, so the headers that describe its encoding no longer hold.
        dropped = ("set-cookie", "cookie", "authorization", "content-encoding", "content-length", "transfer-encoding")
        return f"headers {library}", [pair for pair in value.multi_items() if pair[0] not in dropped]
    if name == "Response":
        return f"response {library}", [value.status_code, value.headers, vars(value).get("_content"), value._request]
    return None


def build_http_message(tag: str, library: str, data: Any) -> object:
    if library not in _HTTP_LIBRARIES or library not in sys.modules:
        raise Refused(f"needs the HTTP library {library!r}, which is not loaded. Import it before the run")
    module = sys.modules[library]
    if tag == "request":
        return module.Request(data[0], data[1])
    if tag == "headers":
        return module.Headers(data)
    return module.Response(data[0], headers=data[1], content=data[2], request=data[3])


def _layouts(cls: Any) -> list[Any]:
    """The chain of bases that decides how an instance is laid out in memory."""
    return [cls, *_layouts(cls.__base__)] if cls else []


def _slots(cls: type) -> set[str]:
    names = {name for base in cls.__mro__ for name, item in vars(base).items() if type(item) is MemberDescriptorType}
    return names - _LEFT_OUT


def _is_validation_error(cls: type) -> bool:
    return cls is getattr(sys.modules.get("pydantic_core"), "ValidationError", None)
