"""Arrays in numpy's own NPY format, with pickle turned off, and scalars as the plain values that they hold."""

from __future__ import annotations

from hashlib import sha256
from io import BytesIO
from typing import Any

import numpy
from numpy.lib import format as npy

from durable._format.classes import Refused
from durable._format.standard import Form, shown


def _array(value: Any) -> dict[str, object]:
    if value.dtype.hasobject:
        return _items(value) | shown(value)
    file = BytesIO()
    npy.write_array(file, value, allow_pickle=False)
    return {"npy": file.getvalue()} | shown(value)


def _items(value: Any) -> dict[str, object]:
    """NPY would pickle these, so each item is stored as any other value is."""
    is_text = value.dtype.kind == "T" and value.dtype == numpy.dtype("T")
    if value.dtype.kind != "O" and not is_text:
        raise Refused(f"is an array of {value.dtype}, which only pickle could store. Convert it to a list")
    return {"dtype": value.dtype.kind, "shape": list(value.shape), "items": value.ravel().tolist()}


def _canonical_array(value: Any) -> object:
    """Not the NPY file, whose header depends on the order in memory and on numpy's version."""
    if value.dtype.hasobject:
        return _items(value)
    if value.dtype.names:  # The padding between fields holds whatever was in memory.
        return [list(value.shape), [[name, value[name]] for name in value.dtype.names]]
    if value.dtype.char in "gG":  # So does the padding of a long double.
        return [list(value.shape), value.dtype.char, list(map(str, value.ravel()))]
    return [list(value.shape), value.dtype.str, sha256(numpy.ravel(value).view("u1")).hexdigest()]


def _build_array(data: dict[str, Any]) -> object:
    if "npy" in data:
        return npy.read_array(BytesIO(data["npy"]), allow_pickle=False)
    return numpy.fromiter(data["items"], object).astype(data["dtype"]).reshape(data["shape"])


def _scalar(value: Any) -> dict[str, object]:
    kind = value.dtype.kind
    if kind in "SU":  # `item` would drop any zeros at the end.
        return {"dtype": kind, "value": bytes(value) if kind == "S" else "".join(value)}
    if kind in "biufc" and value.dtype.char not in "gG":
        return {"dtype": value.dtype.char, "value": value.item()}
    return {"array": numpy.asarray(value)} | shown(value)


def _canonical_scalar(value: Any) -> object:
    data = _scalar(value)
    return data["array"] if "array" in data else [value.dtype.name, data["value"]]


def _build_scalar(data: dict[str, Any]) -> object:
    return data["array"][()] if "array" in data else numpy.dtype(data["dtype"]).type(data["value"])


_SCALAR = Form("numpy.scalar", _scalar, _build_scalar, _canonical_scalar)
FORMS: dict[type, Form] = {
    numpy.ndarray: Form("numpy.array", _array, _build_array, _canonical_array, size=lambda value: value.nbytes),
    **dict.fromkeys(numpy.sctypeDict.values(), _SCALAR),
}
