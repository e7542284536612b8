"""The user's async steps, effects and gates. Each body takes virtual time, so that branches overtake each other."""

from durable import approval_gate, durable_step, side_effect
from tests.simulation import program as sync


@durable_step(kind="model")
async def ponder(slot, about=None):
    return await sync.world.compute_slowly()


@durable_step(retry=sync.AT_ONCE)
async def download(slot):
    return await sync.world.compute_slowly(may_fail=True)


@durable_step(kind="model")
async def narrate(slot):
    for _ in range(2):
        yield await sync.world.compute_slowly()


@durable_step
async def rejoin(slot):
    """Threads are not ordered, so it takes a call on the loop to give the branch that started them its place."""


@side_effect(key="sent:{what}")
async def send(what):
    return await sync.world.provider.send_slowly(f"sent:{what}")


@side_effect(key="derived:{thought}")
async def send_derived(slot, thought):
    return await sync.world.provider.send_slowly(slot)


@side_effect
async def send_keyless(slot, thought):
    return await sync.world.provider.send_slowly(slot)


@side_effect(
    key="reconciled:{slot}", reconcile=lambda effect_key: sync.world.provider.reconcile(effect_key, final=True)
)
async def send_reconciled(slot):
    return await sync.world.provider.send_slowly(slot)


@side_effect(key="retried:{slot}", not_applied=sync.Refused, retry=sync.AT_ONCE)
async def send_retried(slot):
    return await sync.world.provider.send_slowly(slot)


@side_effect(key="won:{slot}:{winner}")
async def act_on(slot, winner):
    """Each winner has a key of its own and all are one action, so acting on a second winner shows as a repeat."""
    return await sync.world.provider.send_slowly(slot)


async def release(slot, result):
    await sync.world.provider.undo_slowly(slot, result)


@side_effect(key="booked:{slot}", not_applied=sync.Refused, undo=release)
async def reserve(slot):
    return await sync.world.provider.send_slowly(slot)


@approval_gate(standing="{customer}", expires="1h")
@side_effect(key="paid:{slot}", not_applied=sync.Refused)
async def transfer(slot, customer, amount):
    sync.world.oracle.gated_body_runs("transfer", slot=slot, customer=customer, amount=amount)
    return await sync.world.provider.send_slowly(slot)


@side_effect
@approval_gate
async def publish(slot, amount):
    sync.world.oracle.gated_body_runs("publish", slot=slot, amount=amount)
    return await sync.world.provider.send_slowly(slot)


@approval_gate(standing="{customer}", expires="1h")
async def inspect(slot, customer, amount):
    sync.world.oracle.gated_body_runs("inspect", slot=slot, customer=customer, amount=amount)
    return await sync.world.compute_slowly(may_fail=True)
