import asyncio
import inspect
import subprocess
import sys
import threading

import pytest

import durable
from durable import AsyncJournal, Journal, workflow

NEED_NO_AWAIT = ("run", "worker")
"""These do no I/O, and what they return is for `async with`. Nor does setting a hook."""
METHODS = [
    name
    for name, _ in inspect.getmembers(Journal, inspect.isfunction)
    if not name.startswith(("_", "on_")) and name not in NEED_NO_AWAIT
]


@pytest.mark.parametrize("name", METHODS)
def test_every_method_of_the_journal_has_a_counterpart_with_its_parameters(name):
    def parameters(function):
        return [(each.name, each.kind) for each in inspect.signature(function).parameters.values()], [
            each.default for each in inspect.signature(function).parameters.values() if not callable(each.default)
        ]

    counterpart = getattr(AsyncJournal, name)
    returns = str(inspect.signature(counterpart).return_annotation)
    assert inspect.iscoroutinefunction(counterpart) or inspect.isasyncgenfunction(counterpart) or "Async" in returns
    assert parameters(counterpart) == parameters(getattr(Journal, name))


def test_no_method_uses_the_store_on_the_loop(journal, monkeypatch):
    store, on_the_loop = journal._backend.store, []

    def watched(name, method):
        def call(*args, **kwargs):
            if asyncio._get_running_loop():
                on_the_loop.append(name)
            return method(*args, **kwargs)

        return call

    for name in ("append", "append_many", "read", "length", "tagged", "streams", "hold", "is_held", "flush"):
        monkeypatch.setattr(store, name, watched(name, getattr(store, name)))

    @workflow(id="{name}")
    async def flow(name):
        loops.append(asyncio.get_running_loop())
        return await durable.wait_for_signal("go")

    async def main(aio):
        for name in ("resumed", "by id", "in a pass", "watched"):
            await aio.signal(await aio.submit(flow, name), "go", name)
        assert await aio.check() == []
        assert await aio.resume("resumed") == "resumed"
        assert [report.outcome for report in await aio.recover("by id")] == ["succeeded"]
        await aio.cancel("watched")
        assert [report.id for report in await aio.recover()] == ["in a pass"]
        stop = asyncio.Event()
        await aio.submit(flow, "last")
        await aio.watch(stop, report=lambda report: stop.set())
        assert await aio.result("in a pass") == "in a pass" and len(await aio.runs()) == 5
        assert set(loops) == {asyncio.get_running_loop()}

    loops = []
    asyncio.run(main(journal.aio))
    assert on_the_loop == []


def test_a_sync_workflow_is_resumed_off_the_loop_and_its_error_comes_back(journal):
    @workflow(id="r")
    def flow():
        raise KeyError(asyncio._get_running_loop())

    with pytest.raises(KeyError, match="None"):
        asyncio.run(journal.aio.resume(journal.submit(flow)))


@pytest.mark.parametrize("awaited", [False, True])
def test_result_waits_as_long_as_it_is_told_and_then_answers_as_ever(journal, awaited):
    def result(run_id, **options):
        return asyncio.run(journal.aio.result(run_id, **options)) if awaited else journal.result(run_id, **options)

    journal.submit(workflow(id="r", name="awaited")(lambda: 5))
    for options in ({}, {"timeout": "0.02s"}):
        with pytest.raises(durable.Suspended):
            result("r", **options)
    with pytest.raises(durable.NotFound):
        result("missing", timeout=None)
    later = threading.Timer(0.05, journal.recover)
    later.start()
    assert result("r", timeout=None) == 5
    later.join()


TYPED = """
import durable

journal = durable.Journal()

@durable.workflow(id="{name}")
async def chat(name: str, turns: int = 1) -> None: ...

async def use() -> None:
    good: str = journal.submit(chat, "a", turns=2) + await journal.aio.submit(chat, "a")
    runs: list[durable.RunInfo] = await journal.aio.runs("failed", limit=1)
    journal.submit(chat, 1)  # wrong
    await journal.aio.submit(chat, "a", turn=2)  # wrong
    await journal.aio.runs(limit="1")  # wrong
    count: int = await journal.aio.info("a")  # wrong
"""


def test_mypy_catches_a_wrong_argument(tmp_path, monkeypatch, request):
    pytest.importorskip("mypy")
    (tmp_path / "typed.py").write_text(TYPED)
    monkeypatch.chdir(request.config.rootpath)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", str(tmp_path / "typed.py")]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    flagged = {int(line.split(":")[1]) for line in output.splitlines() if ": error:" in line}
    assert flagged == {number for number, line in enumerate(TYPED.splitlines(), 1) if "# wrong" in line}, output
