"""numpy, pandas and attrs, with nothing registered."""

import datetime as dt
import decimal
import io
import json

import pytest

from durable import NotRecordable
from durable._format import codec
from durable._format.identity import digest

np, pd, attrs = map(pytest.importorskip, ("numpy", "pandas", "attrs"))


def again(value):
    raw = codec.encode(value)
    json.dumps(codec.plain(raw), allow_nan=False)
    back = codec.decode(raw)
    assert type(back) is type(value) and repr(back) == repr(value) and digest(back) == digest(value)
    return back


@pytest.mark.parametrize(
    "value",
    [
        *(np.dtype(code).type(1) for code in "?bBhiIlLqQefdgFDG"),
        *(np.float32(0.1), np.float64("nan"), np.str_("é"), np.bytes_(b"a"), np.timedelta64(3, "h")),
        *(np.datetime64("2026-01-01T00:00:00.000000001"), np.datetime64("NaT", "s"), np.zeros(1, "i1,f8")[0]),
        *(np.eye(2, dtype="float32"), np.asfortranarray(np.arange(6).reshape(2, 3)), np.arange(9)[::2], np.array(1)),
        *(np.zeros((0, 2)), np.arange(2, dtype=">i4"), np.array(["a", "bc"]), np.array(["a"], "T")),
        *(
            np.zeros(2, {"names": ["a", "b"], "formats": ["i1", "f8"], "offsets": [0, 8]}),
            np.array([[1], None, [2, 3]], object),
            np.zeros(2, "M8[D]"),
        ),
    ],
    ids=lambda value: f"{type(value).__name__} {value.dtype}",
)
def test_a_numpy_value_replays_with_its_dtype(value):
    back = again(value)
    assert (back.dtype, back.shape) == (value.dtype, value.shape)
    assert not isinstance(back, np.ndarray) or back.flags.writeable


def test_arrays_are_told_apart_by_contents_shape_and_dtype_and_not_by_layout():
    square = np.arange(4).reshape(2, 2)
    assert len({digest(each) for each in (square, square.T, square.ravel(), square.astype("u8"), square + 1)}) == 5
    assert digest(np.asfortranarray(square)) == digest(square)


def test_a_pickle_inside_an_array_is_never_loaded():
    file = io.BytesIO()
    np.save(file, np.array([{}]), allow_pickle=True)
    with pytest.raises(NotRecordable, match="allow_pickle"):
        codec.decode(codec.from_tree({"$": "numpy.array", "of": {"npy": {"$": "bytes", "of": file.getvalue()}}}))


DAYS = pd.date_range("2026-03-07", periods=3, tz="America/New_York", name="day")
COLUMNS = {
    "int": [1, 2, 3],
    "float": np.array([0.1, np.nan, np.inf], "f4"),
    "text": ["a", None, "c"],
    "text as objects": pd.Series(["a", None, "c"], dtype=object),
    "times as objects": pd.Series([dt.datetime(2026, 1, 1)] * 3, dtype=object),
    "mixed": [decimal.Decimal("1.0"), (1,), {"a": 1}],
    "nullable": pd.array([2**62 + 1, None, 3], "Int64"),
    "boolean": pd.array([True, None, False]),
    "string": pd.array(["a", None, "c"], "string[python]"),
    "category": pd.Categorical(["b", None, "a"], ["b", "a", "unused"], ordered=True),
    "bins": pd.cut([1, 2, 3], 2),
    "naive": pd.to_datetime(["2026-01-01", None, "2026-01-02"]),
    "zoned": DAYS,
    "lengths": pd.to_timedelta([1, None, 3], "s"),
    "periods": pd.period_range("2026-01", periods=3, freq="M"),
    "intervals": pd.interval_range(0, 3),
    "sparse": pd.arrays.SparseArray([0, 0, 1]),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_replays_with_its_dtype_in_a_series_a_frame_and_an_index(name):
    series = pd.Series(COLUMNS[name], name=(name, 1))
    pd.testing.assert_series_equal(again(series), series, check_exact=True)
    pd.testing.assert_frame_equal(again(series.to_frame()), series.to_frame(), check_exact=True)
    again(series.array), again(series.iloc[0]), again(series.iloc[1]), again(series.iloc[:0])
    again(pd.Index(series))


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(),
        pd.DataFrame(index=["a"]),
        pd.DataFrame([[1, "a"], [2, "b"]], columns=["x", "x"], index=[7, 7]),
        pd.DataFrame({"n": [1, 2, 3]}, index=DAYS),
        pd.DataFrame({"a": [1, 1], "b": ["x", "y"], "n": [3, 4]}).groupby(["a", "b"]).agg(["sum", "max"]),
    ],
    ids=["empty", "no columns", "repeated labels", "days", "levels"],
)
def test_a_frame_keeps_its_labels(frame):
    frame.attrs["unit"] = "kg"
    back = again(frame)
    pd.testing.assert_frame_equal(back, frame, check_exact=True, check_index_type=True, check_column_type=True)
    assert back.attrs == {"unit": "kg"}


def test_columns_that_arrow_holds_replay():
    pytest.importorskip("pyarrow")
    frame = pd.DataFrame({"n": [1, None], "word": ["a", None]}).convert_dtypes(dtype_backend="pyarrow")
    pd.testing.assert_frame_equal(again(frame), frame)


def test_frames_that_differ_where_printing_leaves_rows_out_have_different_digests():
    one, other = pd.DataFrame({"n": range(1000)}), pd.DataFrame({"n": range(1000)})
    other.loc[500, "n"] = 0
    assert digest(one) != digest(other)


def test_a_person_is_shown_values_as_they_print():
    assert codec.plain(codec.encode([np.int64(3), np.arange(2), DAYS[0]])) == [3, "[0 1]", "2026-03-07 00:00:00-05:00"]


class Table(pd.DataFrame):
    pass


@pytest.mark.parametrize("value", [np.ma.array([1], mask=[1]), np.zeros(1, "O,i4"), Table()], ids=type)
def test_what_their_formats_would_change_is_refused(value):
    with pytest.raises(NotRecordable):
        codec.encode(value)


@attrs.define
class Doubled:
    _x: int = attrs.field(converter=lambda x: x * 2)
    later: int = attrs.field(init=False, default=0)
    tags: list = attrs.Factory(list)


@attrs.frozen(cache_hash=True)
class Hashed:
    name: str


@attrs.frozen(slots=False, cache_hash=True)
class HashedInADict:
    name: str


@pytest.mark.parametrize("value", [Doubled(1), Hashed("a"), HashedInADict("a")], ids=type)
def test_an_attrs_instance_replays_without_converting_again(value):
    assert again(value) == value
    assert not type(value).__hash__ or hash(value) == hash(again(value))


def test_an_attrs_class_may_gain_a_field_with_a_default():
    assert codec.decode(codec.from_tree({"$": f"attrs {__name__}:Doubled", "of": {"_x": 2}})) == Doubled(1)
