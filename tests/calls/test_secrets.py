"""A secret counts by its digest, and is never stored."""

import base64
from contextlib import suppress
from types import SimpleNamespace

import pytest
from pydantic import SecretStr

import durable
from durable._declare import providers
from tests.support.modes import both_modes
from tests.support.values import Order

TOKEN, OTHER = SecretStr("hunter2-made-up"), SecretStr("another")


@pytest.fixture
def journal(tmp_path, monkeypatch):
    monkeypatch.setattr(providers, "_providers", {})
    with durable.Journal(f"file://{tmp_path}/journal") as made:
        yield made
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"opened" in stored and b"hunter2" not in stored and base64.b64encode(b"hunter") not in stored


@both_modes
def test_a_gate_and_an_effect_take_a_secret_and_tell_it_from_another(journal, mode):
    body = mode.function("async def pay(order): return len(order.item.get_secret_value())")
    pay = durable.approval_gate(durable.side_effect(key="k")(body))
    with pytest.raises(durable.ApprovalPending):
        mode.run(journal, "r", lambda: pay(Order(TOKEN)))
    [approval] = journal.approvals()
    assert approval.arguments == {"order": {"item": "***", "note": None}}
    journal.approve(approval.id)
    with pytest.raises(durable.Diverged):
        mode.run(journal, "r", lambda: pay(Order(OTHER)))
    assert mode.run(journal, "r", lambda: pay(Order(TOKEN))) == 15
    with pytest.raises(durable.KeyConflict):
        mode.run(journal, "other", lambda: pay(Order(OTHER)))


def test_a_workflow_is_resumed_only_with_the_same_secret_provided(journal):
    @durable.workflow(id="w", journal=journal)
    def flow(number, token):
        durable.wait_for_signal("go")
        return number + len(token.get_secret_value())

    with suppress(durable.Waiting):
        flow(1, TOKEN)
    journal.signal("w", "go")
    with pytest.raises(durable.UsageError, match=r"provide\('token'"):
        journal.resume("w")
    durable.provide("token", lambda: OTHER)
    with pytest.raises(durable.UsageError, match="another value"):
        journal.resume("w")
    durable.provide("token", lambda: TOKEN)
    journal.resume("w")
    assert journal.result("w") == 16


@pytest.mark.parametrize("is_replayed", [False, True])
def test_an_undo_gets_the_secret_from_its_call_or_a_provider_and_never_the_default(journal, is_replayed):
    undone = []

    @durable.side_effect(key="k", name=f"book {is_replayed}", undo=lambda token=None: undone.append(token))
    def book(token=None): ...

    @durable.durable_step
    def trip():
        book(TOKEN)

    durable.provide("token", lambda: TOKEN if is_replayed else OTHER)
    for _ in range(2):
        with suppress(durable.Waiting, KeyError), journal.run("r"), durable.compensating():
            trip()
            if is_replayed:
                durable.wait_for_signal("go")
            raise KeyError
        if undone:
            break
        journal.signal("r", "go")
    assert undone == [TOKEN]


def test_a_result_that_holds_a_secret_is_refused_and_an_error_loses_it(journal):
    with pytest.raises(durable.NotRecordable, match="is a secret"), journal.run("result"):
        durable.durable_step(lambda: {"token": TOKEN})()

    @durable.durable_step
    def fail():
        raise ValueError(TOKEN)

    for _ in range(2):
        with journal.run("error"), pytest.raises(ValueError, match=r"^\*+$"):
            fail()


def test_a_secret_cannot_name_a_key(journal):
    with pytest.raises(durable.UsageError, match="All secrets print alike"), journal.run("r"):
        durable.side_effect(key="pay:{token}")(lambda token: None)(TOKEN)


def test_a_default_that_format_1_could_not_digest_is_still_neither_digested_nor_stored(journal):
    client = SimpleNamespace(api_key="hunter2")
    with journal.run("r"):
        durable.side_effect(key="k")(lambda amount, client=client: None)(1)
    assert journal.effects()[0].arguments == {"amount": 1}
