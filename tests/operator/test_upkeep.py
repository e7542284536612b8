"""What `prune` spares, what upkeep costs, and how damage is reported."""

import os
import tracemalloc
from contextlib import suppress

import pytest

import durable
from durable import Diverged, Journal, OutcomeUnknown, StoreError, Suspended, durable_step, side_effect, workflow


@workflow(id="check", name="upkeep.check")
def check():
    return "clear"


@workflow(id="middle", name="upkeep.middle")
def middle():
    return check()


@side_effect(key="send:{to}")
def send(to, fails=False):
    if fails:
        raise TimeoutError
    return "sent"


def attempt(journal, run_id, *calls):
    with suppress(Suspended, TimeoutError, KeyboardInterrupt), journal.run(run_id):
        for call in calls:
            call()


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("child", [check, middle])
@pytest.mark.parametrize(
    "stop",
    [lambda: durable.wait_for_signal("go"), interrupt, lambda: send("a", True)],
    ids=["waits", "died", "unknown"],
)
def test_prune_spares_what_a_second_parent_has_called_until_that_has_finished(journal, child, stop):
    attempt(journal, "first", check, middle)
    attempt(journal, "second", child, stop)
    assert set(journal.prune("0s")) == {"first", *["middle"] * (child is check)}
    journal.cancel("second")
    assert set(journal.prune("0s")) == {"second", "check", child.__name__}


def test_prune_spares_a_run_that_began_alone_for_a_failed_parent_that_is_too_young(journal, clock):
    journal.submit(check)
    journal.recover()
    clock.skipped += 100
    with suppress(ZeroDivisionError):
        attempt(journal, "parent", check, lambda: 1 / 0)
    assert journal.prune("50s") == []


@pytest.mark.parametrize("count", [2, 30])
def test_prune_takes_only_its_runs_signals_and_lists_as_many_folders_for_many_runs(tmp_path, monkeypatch, count):
    with Journal(f"file://{tmp_path}/journal") as journal:
        for run_id in ["1/kept", *map(str, range(count))]:
            with suppress(Suspended), journal.run(run_id):
                journal.signal(run_id, "a/b", id="once")
                durable.wait_for_signal("never" if "kept" in run_id else "a/b")
        listed, scandir = [], os.scandir
        monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
        assert len(journal.prune("0s")) == count
        assert sum(path.endswith(("/signal/", "/index/")) for path in listed) <= 4
        assert ["1/kept" in name for _, name in journal._backend.store.streams() if "signal/" in name] == [True] * 2


@durable_step
def screenshot(number, size):
    return os.urandom(size).hex()


@pytest.mark.parametrize("kind", ["sqlite:///", "file://"])
def test_upkeep_holds_little_of_a_run_whose_lines_grow_large(tmp_path, kind):
    url = f"{kind}{tmp_path}/journal"
    with Journal(url) as journal:
        with suppress(ZeroDivisionError), journal.run("browse"):
            for number, size in enumerate([1] * 300 + [125_000] * 160):
                screenshot(number, size)
            raise ZeroDivisionError
        for job in (journal.verify, lambda: durable.migrate(url, url + "-copy"), lambda: journal.prune("0s")):
            tracemalloc.start()
            try:
                job()
                assert tracemalloc.get_traced_memory()[1] < 12e6  # Of 40 MB.
            finally:
                tracemalloc.stop()
        assert journal.runs() == []


def test_migrating_a_namespace_that_does_not_exist_names_those_that_do_and_creates_nothing(journal, tmp_path):
    attempt(journal, "r", durable.now)
    with pytest.raises(StoreError, match=r"no namespace 'acme'.*'default'"):
        durable.migrate(journal.url, f"file://{tmp_path}/new", namespace="acme")
    assert not (tmp_path / "new").exists()


@pytest.fixture
def files(tmp_path):
    with Journal(f"file://{tmp_path}/journal") as made:
        yield made


def damage(tmp_path, name, text):
    """Returns what puts the line back."""
    [path] = tmp_path.rglob(name)
    path.write_bytes(path.read_bytes().replace(text, text.upper(), 1))
    return lambda: path.write_bytes(path.read_bytes().replace(text.upper(), text, 1))


def test_a_finished_key_that_is_damaged_is_listed_as_unknown_until_it_is_settled(files, tmp_path):
    attempt(files, "r", lambda: send("a"), lambda: send("b"), lambda: send("c", True))
    damage(tmp_path, "send%3ab.jsonl", b"sent")
    assert [effect.key for effect in files.effects(unknown=True)] == ["send:b", "send:c"]
    assert len(files.effects(unknown=True, limit=1)) == 1
    files.settle("send:b", done=True, result="sent")
    assert [effect.key for effect in files.effects(unknown=True)] == ["send:c"]


def test_among_too_many_keys_to_search_a_damaged_one_is_listed_once_a_run_meets_it(
    files, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("durable._operator.effects._SEARCHED_FOR_DAMAGE", 1)
    attempt(files, "r", lambda: send("a"), lambda: send("b"))
    restore = damage(tmp_path, "send%3ab.jsonl", b"sent")
    assert files.effects(unknown=True) == []
    assert "Only the first 1 keys" in caplog.text
    for _ in range(2):
        with pytest.raises(OutcomeUnknown), files.run("other"):
            send("b")
    assert [effect.key for effect in files.effects(unknown=True)] == ["send:b"]
    assert files._backend.store.length("key/send:b") == 3
    restore()
    assert (files.effects(unknown=True), files.verify(), files.effect("send:b").result) == ([], [], "sent")


def test_a_divergence_that_comes_from_a_damaged_line_says_so(files, tmp_path):
    def replay():
        with files.run("r"):
            screenshot(screenshot(0, 8), 8)

    replay()
    damage(tmp_path, "r.jsonl", b"screenshot")
    with pytest.raises(Diverged, match=r"Line 3 of the run is damaged.*durable verify --accept run/r"):
        replay()
    files.accept_loss()
    with pytest.raises(Diverged, match=r"Line 3 of the run is damaged.*from a backup\. "):
        replay()


def test_a_run_whose_last_attempt_lost_its_first_line_is_recovered_and_does_not_pass_for_failed(files, tmp_path):
    errors = [KeyboardInterrupt, LookupError]

    @workflow(id="r", journal=files)
    def flow():
        if len(errors) < 2:
            screenshot(0, 8)
        if errors:
            raise errors.pop()

    for error in reversed(errors[:]):
        with pytest.raises(error):
            flow()
    [path] = tmp_path.rglob("r.jsonl")
    *earlier, began, returned, _ = path.read_bytes().splitlines(keepends=True)
    assert b'"began"' in began
    path.write_bytes(b"".join([*earlier, began.replace(b"began", b"BEGAN"), returned]))  # It was killed, too.
    files.accept_loss(), files.recover()
    assert files.info("r").status == "succeeded"
