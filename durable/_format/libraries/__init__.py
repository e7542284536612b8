"""The stored forms of other packages' values. Each package has a module here, which is loaded when one is first met.

A tag is `PACKAGE.NAME`. Stored data can thus have one of the packages below imported, and no other.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from typing import Any

from durable._format.classes import Refused
from durable._format.standard import Form

_PACKAGES = ("bson", "dateutil", "ipaddress", "msgspec", "numpy", "pandas", "pydantic_core", "pytz", "types")


@lru_cache(4096)
def form_of(cls: type) -> Form | None:
    for base in cls.__mro__:
        package = str(base.__module__).partition(".")[0]
        if package in _PACKAGES and (form := _forms(package).get(base)) and (base is cls or form.takes_subclasses):
            return form
    return None


@lru_cache(256)
def builder(tag: str) -> Callable[[Any], object]:
    package = tag.partition(".")[0]
    for form in _forms(package).values() if package in _PACKAGES else ():
        if form.tag == tag:
            return form.build
    raise Refused(f"has the tag {tag!r:.80}, which this release does not know")


def _forms(package: str) -> dict[type, Form]:
    try:
        forms: dict[type, Form] = import_module(f"{__name__}.{package}").FORMS
    except ImportError as error:
        raise Refused(f"needs the package {package!r}, which cannot be imported here: {error}") from error
    return forms
