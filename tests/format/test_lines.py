from durable._format.lines import recover, to_line
from durable._format.records import Released
from durable.store import UNTERMINATED

LINE = to_line(Released(at=1.0, detail="x"))


def test_a_last_line_is_torn_only_if_it_was_cut_short():
    assert all(recover(LINE[:cut] + UNTERMINATED, "s", 0)[0].torn for cut in range(1, len(LINE)))
    [edited] = recover(LINE.replace(b'"x"', b'"y"') + UNTERMINATED, "s", 0)
    assert not edited.torn
