"""A key asks its table before every append."""

import pytest

from durable._journal.keys import Key
from durable._model.refusal import Refused
from tests.support.records import KEY


def test_a_second_claim_is_never_written(journal):
    backend = journal._backend
    key, unread = Key(backend.stream("key/k")), Key(backend.stream("key/k"))

    def refuses():
        with pytest.raises(Refused):
            key.prepare(KEY["claimed"])

    write = key.prepare(KEY["claimed"])
    refuses()
    assert key.stream.queue.finish(write)
    refuses()
    key.apply(KEY["claimed"])
    refuses()
    assert not unread.append(KEY["claimed"])
    assert backend.store.length("key/k") == 1


def test_a_late_outcome_is_recorded_on_a_key_that_was_settled_as_not_done(journal):
    backend, claim = journal._backend, KEY["claimed"]
    sender = backend.key("k")
    assert sender.append(claim)
    journal.settle("k", done=False)
    assert not sender.append(KEY["done"])
    assert not sender.refresh().may_close(claim, KEY["stopped"])
    assert sender.may_close(claim, KEY["done"]) and sender.append(KEY["done"])
    assert journal.effect("k").state == "done" and backend.store.tagged("key/open") == []
