"""The user's code: one workflow, which interprets a scenario's program with really decorated functions.

A slot names a place in a program. It is the oracle's own idea of "the same action", whatever key the kit derives.
"""

from contextlib import suppress

import durable
from durable import Retry, approval_gate, durable_step, side_effect, workflow
from tests.simulation.provider import Refused, TimedOut

world = None
AT_ONCE = Retry(on=Refused, attempts=2, initial=0)


class Abandoned(Exception):
    pass


FAILURES = (Refused, TimedOut, TimeoutError, Abandoned, ExceptionGroup, durable.DurableError)


@durable_step(kind="model")
def think(slot):
    return world.compute()


@durable_step(retry=AT_ONCE)
def fetch(slot):
    return world.compute(may_fail=True)


@durable_step
def outer(slot):
    world.oracle.step_runs()
    return interpret(slot, world.programs[slot])


@side_effect(key="keyed:{order}")
def keyed(order):
    return world.provider.send(f"keyed:{order}")


@side_effect(key="derived:{thought}")
def derived(slot, thought):
    return world.provider.send(slot)


@side_effect
def keyless(slot, thought):
    return world.provider.send(slot)


@side_effect(key="reconciled:{order}", reconcile=lambda effect_key: world.provider.reconcile(effect_key, final=False))
def reconciled(order):
    return world.provider.send(f"reconciled:{order}")


@side_effect(key="fenced:{order}", reconcile=lambda effect_key: world.provider.reconcile(effect_key, final=True))
def fenced(order):
    return world.provider.send(f"fenced:{order}")


@side_effect(key="retried:{order}", not_applied=Refused, retry=AT_ONCE)
def retried(order):
    return world.provider.send(f"retried:{order}")


@side_effect(key="booked:{slot}", not_applied=Refused, undo=lambda slot, result: world.provider.undo(slot, result))
def book(slot):
    return world.provider.send(slot)


@approval_gate(standing="{customer}", expires="1h")
@side_effect(key="paid:{slot}", not_applied=Refused)
def pay(slot, customer, amount):
    world.oracle.gated_body_runs("pay", slot=slot, customer=customer, amount=amount)
    return world.provider.send(slot)


@side_effect
@approval_gate(when=lambda amount: amount > 0)
def post(slot, amount):
    world.oracle.gated_body_runs("post", slot=slot, amount=amount)
    return world.provider.send(slot)


@approval_gate(standing="{customer}", expires="1h")
def look(customer, amount):
    world.oracle.gated_body_runs("look", customer=customer, amount=amount)
    return world.compute(may_fail=True)


@workflow(id="{name}")
def flow(name):
    return interpret(name, world.programs[name])


def interpret(place, program):
    return [attempted(f"{place}.{index}", op) for index, op in enumerate(program)]


def attempted(slot, op):
    try:
        return saw(slot, perform(slot, op))
    except FAILURES as error:
        if not op.caught:
            raise
        world.oracle.went_past(slot, type(error).__name__)
        return type(error).__name__


def saw(slot, value):
    world.oracle.saw(slot, value)
    return value


def perform(slot, op):
    customer = f"customer {op.choice}"
    match op.kind:
        case "step":
            return think(slot)
        case "flaky step":
            return fetch(slot)
        case "uuid":
            return f"{durable.uuid4()} {durable.now()}"
        case "signal" | "timed signal":
            return durable.wait_for_signal("go", "1h" if op.kind == "timed signal" else None)
        case "sleep":
            return durable.sleep(("1h", "1s")[op.choice])
        case "keyed" | "reconciled" | "fenced" | "retried":
            return globals()[op.kind](op.choice)
        case "derived" | "keyless":
            return globals()[op.kind](slot, saw(f"{slot}?", think(slot)))
        case "asks again":
            with suppress(TimedOut):
                return keyless(slot, "")
            return keyless(slot, "")
        case "gated effect":
            return pay(slot, customer, 100)
        case "gated keyless":
            return post(slot, 100)
        case "gated step":
            return look(customer, 100)
        case "gated twice":
            with suppress(durable.ApprovalDenied):
                look(customer, 100)
            return look(customer, 100)
        case "wire" | "wire again" | "draw":
            return world.perform(slot, op)
        case "child":
            return flow(slot)
        case "outer step":
            return outer(slot)
        case "scope":
            with durable.scope(slot):
                return interpret(slot, op.inner)
        case "block" | "failing block":
            return block(slot, op)
    raise AssertionError(op)


def block(slot, op):
    try:
        with durable.compensating():
            results = [book(f"{slot}+a"), interpret(slot, op.inner), op.choice and book(f"{slot}+b")]
            if op.kind == "failing block":
                raise Abandoned
            return results
    except FAILURES:
        world.oracle.block_failed([f"{slot}+a", f"{slot}+b"])
        raise
