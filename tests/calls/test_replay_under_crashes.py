"""Replay and approvals across real kills and code changes, on each store."""

import json

import pytest

STEPS = """
    @durable_step
    def a(x): did("a"); return "A"
    @durable_step
    def b(x): did("b"); return "B"
    @durable_step
    def c(x): did("c"); return "C"

    def flow(calls):
        with journal.run("r"):
            results = eval(calls)
            die_once()
            return results
"""


def test_a_step_that_returned_before_a_kill_never_runs_again(world):
    world.write(STEPS)
    assert world.call("flow('[a(1), b(1), a(1)]')").killed
    assert world.call("flow('[a(x=1), b(1), a(1), c(1)]')").value == ["A", "B", "A", "C"]
    assert world.did == ["a", "b", "a", "c"]
    assert [event.status for event in world.journal.show("r").events if event.kind == "attempt"] == [
        "interrupted",
        "succeeded",
    ]


def test_changed_code_diverges_by_name_and_leaves_the_run_unharmed(world):
    world.write(STEPS)
    assert world.call("flow('[a(1), b(1)]')").killed
    changes = {
        "[a(1), c(1), b(1)]": "calls c where it recorded a call to b",
        "[b(1)]": "without making the recorded call to a",
        "[b(1), c(1)]": "calls c where it recorded a call to a",
        "[a(1), b(2)]": "b is now called with another value for 'x'",
    }
    for calls, message in changes.items():
        ending = world.call(f"flow({calls!r})")
        assert ending.error == "Diverged" and message in ending.message
    assert world.call("flow('[a(1), b(1)]')").value == ["A", "B"]
    assert world.did == ["a", "b"]


def test_branches_get_their_own_results_when_their_delays_are_reversed(world):
    world.write("""
        @durable_step
        async def work(branch, stage):
            did(f"{branch}{stage}")
            return f"{branch}{stage}:{os.getpid()}"

        async def branch(name, delay):
            await asyncio.sleep(delay)
            first = await work(name, 1)
            await asyncio.sleep(delay)
            return [first, await work(name, 2)]

        async def flow(*delays):
            async with journal.run("r"):
                results = await asyncio.gather(*map(branch, "xy", delays))
                did(json.dumps(results))
                die_once()
                return results
    """)
    assert world.call("flow(0, 0.05)").killed
    assert world.call("flow(0.05, 0)").value == json.loads(world.did[4])
    assert sorted(world.did[:4]) == ["x1", "x2", "y1", "y2"] and len(world.did) == 6


def test_a_timeout_that_the_run_went_past_takes_the_same_branch_after_a_kill(world):
    world.write("""
        @durable_step
        async def slow():
            did("slow")
            await asyncio.sleep(0 if os.path.exists("died-here") else 60)

        @workflow(id="r", journal=journal)
        async def flow():
            try:
                async with asyncio.timeout(0.5):
                    await slow()
                branch = "in time"
            except TimeoutError:
                branch = "timed out"
            die_once()
            return branch
    """)
    assert world.call("flow()").killed
    assert world.call("flow()").value == "timed out"
    assert world.did.count("slow") <= 1


def test_a_dataclass_of_a_script_decodes_and_digests_alike_when_the_script_is_imported(world):
    world.write("""
        from dataclasses import dataclass

        @dataclass
        class Order:
            id: int

        @durable_step
        def look(order): did("look"); return Order(order.id + 1)

        @workflow(id="r", journal=journal)
        def flow(order):
            found = look(order)
            die_once()
            return type(found) is Order and found.id

        if __name__ == "__main__":
            flow(Order(1))
    """)
    assert world.finish(world.python("app.py")).killed
    assert world.call("journal.resume('r')").value == 2
    assert world.did == ["look"]


def test_an_interrupted_stream_starts_again_and_shows_what_it_had_produced(world):
    world.write("""
        @durable_step
        def talk():
            word = "second" if os.path.exists("died-here") else "first"
            yield word
            die_once()
            yield word

        @workflow(id="r", journal=journal)
        def flow():
            said = list(talk())
            die_once("after")
            return said
    """)
    assert world.call("flow()").killed
    event = world.journal.show("r").events[1]
    assert (event.status, event.chunks) == ("interrupted", ["first"])
    assert world.call("flow()").killed
    assert world.call("flow()").value == ["second", "second"]


def test_recorded_values_survive_a_kill(world):
    world.write("""
        @durable_step
        async def note(): pass

        @workflow(id="r", journal=journal)
        async def flow():
            values = [now(), uuid4(), uuid4(), random()]
            await note()
            did(values)
            die_once()
            return values[1] != values[2]
    """)
    assert world.call("flow()").killed
    assert world.call("flow()").value is True
    assert world.did[0] == world.did[1]


TURN = """
    @side_effect(key="mail")
    def send_email(): did("email")

    @approval_gate(when=lambda amount: amount > 100)
    @side_effect(key="refund")
    def refund(amount):
        did(f"paid {amount}")
        return amount

    @workflow(id="r", journal=journal)
    def flow():
        send_email()
        return refund(int(os.environ.get("AMOUNT", 250)))
"""


def test_a_turn_with_an_email_and_a_gate_sends_one_email_though_other_code_is_edited(world):
    world.write(TURN)
    assert [world.call("flow()").error for _ in range(2)] == ["ApprovalPending"] * 2
    [approval] = world.journal.approvals()
    assert (approval.run_id, approval.name, approval.arguments) == ("r", "refund", {"amount": 250})
    world.journal.approve(approval.id)
    world.write("def unrelated(): pass\n", TURN.replace('did("email")', 'did("email"); print("edited")'))
    assert world.call("flow()").value == 250
    assert world.did == ["email", "paid 250"]


@pytest.mark.parametrize("amount", [2500, 50])
def test_an_approval_for_250_pays_nothing_else(world, amount):
    world.write(TURN)
    world.call("flow()")
    world.journal.approve(world.journal.approvals()[0].id)
    assert world.call("flow()", AMOUNT=amount).error == "Diverged"
    assert (world.did, world.journal.approvals()) == (["email"], [])


@pytest.mark.parametrize("define", ["def", "async def"])
def test_a_gated_call_that_was_killed_asks_again_and_says_so(world, define):
    world.write(
        f"""
        @approval_gate(summary="Act on {{x}}")
        {define} act(x):
            did("act")
            die_once()

        @workflow(id="r", journal=journal)
        {define} flow():
            {"await" * (define != "def")} act(1)
    """.replace("             act", "            act")
    )
    world.call("flow()")
    [first] = world.journal.approvals()
    world.journal.approve(first.id)
    assert world.call("flow()").killed
    for _ in range(2):
        assert "interrupted" in world.call("flow()").message
    [second] = world.journal.approvals()
    assert world.did == ["act"] and second.id != first.id
    assert "interrupted" in second.summary and second.summary.endswith("Act on 1")
    world.journal.approve(second.id)
    assert world.call("flow()").error is None and world.did == ["act", "act"]


def test_an_approved_step_may_re_enter_after_a_kill_and_no_other_may(world):
    world.write("""
        @approval_gate
        @durable_step
        def act(x):
            did("act")
            die_once()

        @workflow(id="r", journal=journal)
        def flow():
            act(1), act(1)
    """)
    world.call("flow()")
    [first] = world.journal.approvals()
    world.journal.approve(first.id), world.journal.approve(first.id)
    assert world.call("flow()").killed
    assert world.call("flow()").error == "ApprovalPending"
    assert world.did == ["act", "act"]
    assert world.journal.approvals()[0].id != first.id


def test_an_ignored_secret_is_never_stored_and_can_be_rotated(world):
    world.write("""
        @approval_gate
        @side_effect(key="k", ignore="token")
        def act(token): did(token)

        @durable_step
        def ask(prompt): pass

        @workflow(id="r", journal=journal, ignore=["token"])
        def flow(token):
            ask("a private " + "prompt")
            act(token)
    """)
    world.call("flow('hunter2')")
    world.journal.approve(world.journal.approvals()[0].id)
    assert world.call("flow('hunter3')").error is None
    store = world.journal._backend.store
    stored = b"".join(line for listed in store.streams() for line in store.read(listed.stream))
    assert b"hunter" not in stored and b"private" not in stored and b'"act"' in stored
    assert world.did == ["hunter3"]
