from zlib import crc32

import pytest

from durable import JournalCorrupt
from durable._format.lines import from_export, recover, to_line, version_of, whole
from durable._format.records import Released
from durable.store import UNTERMINATED

LINE = to_line(Released(at=1.0, detail="x"))


def test_a_last_line_is_torn_only_if_it_was_cut_short():
    assert all(recover(LINE[:cut] + UNTERMINATED, "s", 0)[0].torn for cut in range(1, len(LINE)))
    [edited] = recover(LINE.replace(b'"x"', b'"y"') + UNTERMINATED, "s", 0)
    assert not edited.torn


def in_format(version):
    body = LINE[: LINE.rindex(b",")].replace(b'"v":2', b'"v":%d' % version)
    return body + b',"crc":"%08x"}' % crc32(body)


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_is_read_and_keeps_its_version_through_an_export(version):
    line = in_format(version)
    assert (whole(line), version_of(line)) == (Released(at=1.0, detail="x"), version)
    assert from_export(line.replace(b",", b", ")) == line


def test_a_later_format_is_refused_and_never_taken_for_damage():
    assert whole(in_format(3)) is None
    with pytest.raises(JournalCorrupt, match="format version 3"):
        recover(in_format(3), "s", 0)
