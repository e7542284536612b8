"""Frames, series and indexes, as the arrays that they are made of.

Each column keeps its own dtype. Parquet and Arrow would need another package, and change some dtypes and labels.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pandas
from pandas.api.extensions import ExtensionArray

from durable._format.classes import Refused
from durable._format.standard import Form, shown


def _values(column: Any) -> object:
    return column.array if isinstance(column.dtype, pandas.api.extensions.ExtensionDtype) else column.to_numpy()


def _frame(value: Any) -> dict[str, object]:
    columns = [_values(column) for _, column in value.items()]
    return {"columns": value.columns, "values": columns} | _labels(value)


def _build_frame(data: dict[str, Any]) -> object:
    columns = {place: pandas.Series(each, dtype=each.dtype) for place, each in enumerate(data["values"])}
    frame = pandas.DataFrame(columns, index=pandas.RangeIndex(len(data["index"])))
    frame.columns = data["columns"]
    return _labelled(frame, data)


def _series(value: Any) -> dict[str, object]:
    return {"name": value.name, "values": _values(value)} | _labels(value)


def _build_series(data: dict[str, Any]) -> object:
    return _labelled(pandas.Series(data["values"], dtype=data["values"].dtype, name=data["name"]), data)


def _labels(value: Any) -> dict[str, object]:
    return {"index": value.index, "attrs": value.attrs, "duplicates": value.flags.allows_duplicate_labels}


def _labelled(value: Any, data: dict[str, Any]) -> object:
    value.index, value.attrs, value.flags.allows_duplicate_labels = data["index"], data["attrs"], data["duplicates"]
    return value


def _index(value: Any) -> dict[str, object]:
    if isinstance(value, pandas.MultiIndex):
        return {"levels": list(value.levels), "codes": list(value.codes), "names": list(value.names)}
    if isinstance(value, pandas.RangeIndex):
        return {"range": range(value.start, value.stop, value.step), "name": value.name}
    data = {"values": _values(value), "name": value.name}
    if isinstance(value, pandas.DatetimeIndex | pandas.TimedeltaIndex) and value.freq:
        data["freq"] = _frequency(value.freq)
    return data


def _frequency(offset: Any) -> str:
    try:
        if pandas.tseries.frequencies.to_offset(offset.freqstr) == offset:
            return str(offset.freqstr)
    except ValueError:
        pass
    raise Refused(f"has the frequency {offset!r:.80}, which has no name. Set the index's freq to None")


def _build_index(data: dict[str, Any]) -> object:
    if "levels" in data:
        return pandas.MultiIndex(data["levels"], data["codes"], names=data["names"])
    if "range" in data:
        return pandas.RangeIndex.from_range(data["range"], name=data["name"])
    index = pandas.Index(data["values"], dtype=data["values"].dtype, name=data["name"], tupleize_cols=False)
    return type(index)(index, freq=data["freq"]) if "freq" in data else index


def _array(value: Any) -> dict[str, object]:
    dtype = value.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        return {"codes": value.codes, "categories": value.categories, "ordered": value.ordered}
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return {"utc": value.tz_convert(None).to_numpy(), "zone": dtype.tz}
    if type(value) in (pandas.arrays.NumpyExtensionArray, pandas.arrays.DatetimeArray, pandas.arrays.TimedeltaArray):
        return {"array": value.to_numpy()}
    return {"dtype": _dtype(dtype), "items": value.astype(object).tolist()}


def _dtype(dtype: Any) -> str:
    """Three dtypes print as `string`."""
    for name in (str(dtype), repr(dtype), "string[python]", "string[pyarrow]", "utf8[pyarrow]"):
        try:
            if pandas.api.types.pandas_dtype(name) == dtype:
                return name
        except (TypeError, NotImplementedError, ImportError):
            continue
    raise Refused(f"has the dtype {dtype}, which pandas cannot find by name. Convert it with astype(object)")


def _build_array(data: dict[str, Any]) -> object:
    if "codes" in data:
        return pandas.Categorical.from_codes(data["codes"], data["categories"], data["ordered"])
    if "utc" in data:
        return pandas.array(data["utc"]).tz_localize("UTC").tz_convert(data["zone"])
    if "array" in data:
        return pandas.array(data["array"], dtype=data["array"].dtype)
    return pandas.array(data["items"], dtype=data["dtype"])


def _timestamp(value: Any) -> dict[str, object]:
    return {"utc": value.to_datetime64(), "zone": value.tz}


def _build_timestamp(data: dict[str, Any]) -> object:
    value = pandas.Timestamp(data["utc"])
    return value if data["zone"] is None else value.tz_localize("UTC").tz_convert(data["zone"])


def _form(name: str, parts: Callable[[Any], dict[str, object]], build: Callable[[Any], object], **more: Any) -> Form:
    """Its parts mean nothing to a person, so the way that it prints is stored too."""
    return Form(f"pandas.{name}", lambda value: parts(value) | shown(value), build, parts, **more)


FORMS: dict[type, Form] = {
    pandas.DataFrame: _form("frame", _frame, _build_frame),
    pandas.Series: _form("series", _series, _build_series),
    pandas.Index: _form("index", _index, _build_index, takes_subclasses=True),
    ExtensionArray: _form("array", _array, _build_array, takes_subclasses=True, size=lambda value: value.nbytes),
    pandas.Timestamp: _form("timestamp", _timestamp, _build_timestamp),
    pandas.Timedelta: _form(
        "timedelta", lambda value: {"length": value.to_timedelta64()}, lambda data: pandas.Timedelta(data["length"])
    ),
    pandas.Period: _form(
        "period",
        lambda value: {"ordinal": value.ordinal, "freq": value.freqstr},
        lambda data: pandas.Period(ordinal=data["ordinal"], freq=data["freq"]),
    ),
    pandas.Interval: Form(
        "pandas.interval", lambda value: [value.left, value.right, value.closed], lambda data: pandas.Interval(*data)
    ),
    type(pandas.NA): Form("pandas.na", lambda _: None, lambda _: pandas.NA),
    type(pandas.NaT): Form("pandas.nat", lambda _: None, lambda _: pandas.NaT),
}
