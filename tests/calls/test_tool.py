"""An undecorated tool that is cut short does not run again until it is settled."""

import asyncio
import json

import pytest

import durable
from durable import ApprovalPending, Diverged, OutcomeUnknown, Waiting, approval_gate, durable_step
from durable._engine import seams
from durable._format.records import Started, Wait
from durable.store import Durability
from durable.testing import crash_test
from durable.tools import Toolbox
from tests.support.modes import both_modes

PROGRAM = """
from durable.tools import Toolbox

def send(arguments):
    did("sent")
    die_once(os.environ.get("KILL", ""))
    return "Sent."

async def asend(arguments):
    return send(arguments)

@workflow(id="r", journal=journal)
def flow():
    return Toolbox().call("send", {"to": "ann"}, send, lane="1").value

@workflow(id="r", journal=journal)
async def aflow():
    return (await Toolbox().acall("send", {"to": "ann"}, asend, lane="1")).value
"""


class Killed(KeyboardInterrupt):
    """Like a kill, it leaves a call with no outcome."""


def attempt(mode, journal, body, toolbox=None, run_id="r", **options):
    async def awaited(_):
        return body()

    toolbox = toolbox or Toolbox()
    call, run = mode.pick((toolbox.call, lambda _: body()), (toolbox.acall, awaited))
    return mode.run(journal, run_id, lambda: call("send", {}, run, lane="1", **options)).value


def killed_once(ran):
    def body():
        ran.append(1)
        if len(ran) == 1:
            raise Killed
        return "Sent."

    return body


@both_modes
def test_each_kill_in_mid_call_waits_for_a_settlement_of_its_own(world, mode):
    def command(*words):
        output, errors = world.python("-m", "durable", *words, "--json").communicate()
        return json.loads(output or errors)

    flow = mode.pick("flow()", "aflow()")
    world.write(PROGRAM)
    assert world.call(flow).killed
    assert world.call(flow).error == "OutcomeUnknown"
    [first] = world.journal.effects(unknown=True)
    assert (first.name, first.arguments, first.run_id, world.did) == ("send", {"to": "ann"}, "r", ["sent"])
    assert [event.status for event in world.journal.show("r").events if event.key == first.key] == ["unknown"]
    assert world.journal.ready() == []
    world.journal.settle(first.key, done=False)
    assert world.call(flow, KILL="again").killed
    assert world.call(flow).error == "OutcomeUnknown"
    [second] = command("effects", "--unknown")
    command("settle", second["key"], "--done", "--result", '"It went."')
    assert [run.id for run in world.journal.ready()] == ["r"]
    assert (world.call(flow).value, world.did) == ("It went.", ["sent"] * 2)


def test_its_start_is_flushed_so_that_a_power_cut_cannot_hide_it():
    assert Started(at=0, id="1", name="send", once="key").durability() is Durability.HOST


@both_modes
def test_it_stays_unknown_however_often_the_run_is_resumed(journal, mode):
    body = killed_once(ran := [])
    for error in (Killed, OutcomeUnknown, OutcomeUnknown):
        with pytest.raises(error):
            attempt(mode, journal, body)
    assert (ran, len(journal.effects())) == ([1], 1)


@both_modes
@pytest.mark.parametrize(
    "options",
    [
        {"toolbox": Toolbox(effects=False)},
        {"toolbox": Toolbox({"send": durable_step()})},
        {"delegates": True},
        {"toolbox": Toolbox({"send": [approval_gate(when=lambda: False), durable_step()]})},
    ],
    ids=["effects=False", "a step", "a handoff", "a gated step"],
)
def test_one_that_is_safe_to_repeat_runs_again(journal, mode, options):
    body = killed_once([])
    with pytest.raises(Killed):
        attempt(mode, journal, body, **options)
    assert (attempt(mode, journal, body, **options), journal.effects()) == ("Sent.", [])


@both_modes
@pytest.mark.parametrize("where", ["by name", "on the tool"])
@pytest.mark.parametrize("landed", [True, False])
def test_a_gate_that_asks_nobody_leaves_it_as_safe_as_with_none(journal, mode, where, landed):
    gate, body = approval_gate(when=lambda: False), killed_once(ran := [])
    body = gate(body) if where == "on the tool" else body
    options = {"function": body} if where == "on the tool" else {"toolbox": Toolbox({"send": gate})}
    for error in (Killed, OutcomeUnknown, OutcomeUnknown):
        with pytest.raises(error):
            attempt(mode, journal, body, **options)
    [effect] = journal.effects(unknown=True)
    journal.settle(effect.key, done=landed, result="It went." if landed else None)
    assert (attempt(mode, journal, body, **options), ran) == (("It went.", [1]) if landed else ("Sent.", [1, 1]))


@both_modes
def test_one_that_raised_runs_again_and_a_kill_then_is_still_unknown(journal, mode):
    def body():
        raise next(errors)

    errors = iter([OSError, Killed])
    for error in (OSError, Killed, OutcomeUnknown):
        with pytest.raises(error):
            attempt(mode, journal, body)


@both_modes
@pytest.mark.parametrize("where", ["after a step", "after a value", "in a step", "in a step in a scope"])
def test_one_that_had_begun_a_recorded_call_is_reentered_each_time(journal, mode, where):
    def work():
        ran.append(1)
        if len(ran) < 3:
            raise Killed
        return "Sent."

    def in_a_scope():
        with durable.scope("agent"):
            return durable_step(work)()

    ran = []
    body = {
        "after a step": lambda: durable_step(name="look")(lambda: None)() or work(),
        "after a value": lambda: durable.uuid4() and work(),
        "in a step": lambda: durable_step(work)(),
        "in a step in a scope": in_a_scope,
    }[where]
    for _ in range(2):
        with pytest.raises(Killed):
            attempt(mode, journal, body)
    assert (attempt(mode, journal, body), journal.effects()) == ("Sent.", [])


@both_modes
def test_one_that_waited_for_a_person_and_then_a_signal_is_reentered(journal, mode):
    async def awaited(_):
        return gated(), await durable.wait_for_signal("go")

    def send():
        call, run = mode.pick((Toolbox().call, called), (Toolbox().acall, awaited))
        return mode.run(journal, "r", lambda: call("send", {}, run, lane="1")).value

    gated, called = approval_gate(lambda: "Paid."), lambda _: (gated(), durable.wait_for_signal("go"))
    with pytest.raises(ApprovalPending) as pending:
        send()
    journal.approve(pending.value.approval_id)
    with pytest.raises(Waiting):
        send()
    journal.signal("r", "go", 7)
    assert send() == ("Paid.", 7)


@both_modes
def test_one_whose_first_call_an_admission_turned_away_is_reentered(journal, mode):
    async def draining(call, terms):
        return seams.Park(Waiting(), Wait("timer", until=0), at_once=True) if call.name == "look" else seams.Go(terms)

    look = durable_step(name="look")(lambda: "Found.")
    with seams.installed(seams.admissions, draining), pytest.raises(Waiting):
        attempt(mode, journal, look)
    assert attempt(mode, journal, look) == "Found."


@both_modes
def test_a_later_refusal_by_an_admission_does_not_settle_it(journal, mode):
    async def over_budget(call, terms):
        return seams.Refuse(OSError())

    body = killed_once([])
    with pytest.raises(Killed):
        attempt(mode, journal, body)
    with seams.installed(seams.admissions, over_budget), pytest.raises(OSError):
        attempt(mode, journal, body)
    with pytest.raises(OutcomeUnknown):
        attempt(mode, journal, body)


@pytest.mark.parametrize("cut_by", ["a shutdown", "an error beside it"])
def test_one_that_was_cancelled_in_mid_call_is_unknown(journal, cut_by):
    async def flow():
        async def send(_):
            ran.append(1)
            began.set()
            await asyncio.Event().wait()

        began = asyncio.Event()
        async with journal.run("r"), asyncio.TaskGroup() as group:
            group.create_task(Toolbox().acall("send", {}, send, lane="1"))
            if not ran:
                await began.wait()
                if cut_by == "an error beside it":
                    raise OSError
                asyncio.current_task().cancel()

    ran = []
    with pytest.raises((asyncio.CancelledError, ExceptionGroup)):
        asyncio.run(flow())
    with pytest.raises(OutcomeUnknown):
        asyncio.run(asyncio.wait_for(flow(), 30))
    assert ran == [1]


def test_a_call_by_a_sibling_does_not_make_it_reenterable(journal):
    async def flow():
        async def send(_):
            began.set()
            await sibling
            return body()

        async def beside():
            await (asyncio.sleep(0) if ran else began.wait())
            with durable.scope("beside"):
                durable_step(name="look")(lambda: ran.append(1))()

        began = asyncio.Event()
        async with journal.run("r"):
            sibling = asyncio.create_task(beside())
            await Toolbox().acall("send", {}, send, lane="1")

    ran, body = [], killed_once([])
    for error in (Killed, OutcomeUnknown):
        with pytest.raises(error):
            asyncio.run(flow())


def test_a_replay_that_takes_another_path_in_a_task_does_not_run_it_again(journal, short_stall):
    async def send(_):
        ran.append(1)

    async def flow(lane):
        async with journal.run("r"):
            await asyncio.create_task(Toolbox().acall("send", {}, send, lane=lane))
            raise OSError

    ran = []
    with pytest.raises(OSError):
        asyncio.run(flow("call_1"))
    with pytest.raises(Diverged):
        asyncio.run(flow("call_2"))
    assert ran == [1]


@both_modes
def test_a_fork_from_inside_it_starts_it_afresh(journal, mode):
    attempt(mode, journal, lambda: durable_step(name="look")(lambda: "Old.")())
    journal.fork("r", at="look", new_id="fork")
    assert attempt(mode, journal, lambda: durable_step(name="look")(lambda: "New.")(), run_id="fork") == "New."


@pytest.mark.parametrize("rules", [None, {"send": approval_gate(when=lambda: False)}], ids=["undecorated", "gated"])
def test_crash_test_settles_it_with_what_it_saw(tmp_path, rules):
    def send(_):
        with log.open("a") as file:
            file.write("sent\n")
        return "Sent."

    def flow():
        with durable.Journal().run("r"):
            return Toolbox(rules).call("send", {}, send, lane="1").value

    def check(result):
        assert (result, log.read_text()) == ("Sent.", "sent\n")

    log = tmp_path / "sent"
    assert crash_test(flow, reset=lambda: log.write_text(""), check=check).undecided == ()
