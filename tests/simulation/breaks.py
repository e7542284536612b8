"""Deliberate breaks of the kit, each of which a simulation must catch. `scripts/breaks` runs them.

A break replaces one attribute for a while. If that attribute is gone, or is no longer reached, it fails loudly.
"""

import sys
from asyncio import CancelledError
from contextlib import ExitStack
from dataclasses import dataclass, replace
from unittest.mock import patch

from msgspec import structs

from durable import NotDone
from durable._engine import attempt, outcomes
from durable._format import records
from durable._journal import approvals, grants, keys, limits, names, queues, runs, stream, wake_index, writes
from durable._model import approvals as approval_table
from durable._model import grants as grant_table
from durable._model import history
from durable._model import keys as key_table
from durable._operator.approvals import Approvals
from durable._ops import effect, gate, inbox, limit, limit_lines, policy, terms, timeout, undo, unknown
from durable._replay import lanes
from durable._scheduler import barrier, in_flight, order, scheduler, stops, timekeeper
from durable._worker import draining, finding
from durable.store import Durability, Liveness
from tests.simulation import deciding, program, world
from tests.simulation.concurrency import world as concurrent
from tests.simulation.scenario import Op

PATIENCE = 20_000
BREAKS = {}


@dataclass
class Break:
    invariants: tuple
    patches: object
    played_in: object
    """The module of the simulation that should catch it."""
    aim: dict
    """The fields that all its scenarios share. Few random ones catch a rare break, and a seed lasts only one commit."""

    def play(self, seed):
        return self.played_in.simulate(replace(self.played_in.scenario_of(seed), **self.aim))


def breaks(*invariants, played_in=world, **aim):
    """Registers a function that yields (owner, attribute, replacement), with the invariants that should catch it."""

    def register(patches):
        BREAKS[patches.__name__.replace("_", " ")] = Break(invariants, patches, played_in, aim)

    return register


async def _nothing(*args, **kwargs):
    pass


def _appends(change):
    at = writes.Write.at
    return writes.Write, "at", lambda write, position: change(at(write, position))


def _level(kind, durability):
    return kind, "durability", lambda self: durability


@breaks(1)
def the_key_is_committed_after_the_body():
    claim, close, owed = effect._claim, effect._close, {}

    async def later(call, *args):
        owed[call] = args
        return "a claim"

    async def claim_and_close(call, key, _, record):
        await claim(call, *owed.pop(call))
        await close(call, key, key.claim, record)

    yield key_table, "require_writable", lambda *record: None
    yield effect, "_claim", later
    yield effect, "_close", claim_and_close


@breaks(1, 2, 3)
def host_is_flattened_to_process():
    yield _appends(lambda append: append._replace(durability=Durability.PROCESS))


@breaks(1)
def a_claim_is_only_process():
    yield _level(records.Claimed, Durability.PROCESS)


@breaks(3, faults=("power loss",))
def a_decision_is_only_process():
    yield _level(records.Decided, Durability.PROCESS)
    yield stream.Stream, "flush", lambda self: None


@breaks(1)
def the_run_is_not_flushed_before_its_key():
    yield _appends(lambda append: append._replace(after=()))


@breaks(1, 3, 4)
def the_expected_position_is_ignored():
    yield _appends(lambda append: append._replace(position=len(program.world.disk.lines.get(append.stream, ()))))


@breaks(1)
def an_unknown_key_is_run_again():
    async def free(call, invocation, key):
        key._known = replace(key._known, phase="free")

    yield unknown, "resolve", free


@breaks(1, programs=((Op("reconciled"),),) * 2, faults=("freeze", "time"), fault_rate=0.15, shared=True, actors=12)
def a_lapsed_lease_counts_as_a_death():
    refresh = keys.Key.refresh

    def hasty(self):
        refresh(self).sender = Liveness.STOPPED
        return self

    yield keys.Key, "refresh", hasty


@breaks(1)
def there_is_no_quiet_time():
    yield NotDone, "__post_init__", lambda self: object.__setattr__(self, "quiet", 0)


@breaks(1)
def asking_again_is_a_new_effect():
    async def new(call, invocation):
        return f"{call.attempt.opened.root}/{call.id}"

    yield effect, "_key_for_keyless", new


@breaks(1)
def damage_is_passed_over():
    yield stream, "recover", lambda *line: []


@breaks(2)
def a_grant_is_not_spent():
    append = approvals.Request.append

    def forgetful(self, record, *after):
        if not isinstance(record, records.Spent):
            return append(self, record, *after)
        self._apply(record)
        return True

    yield approvals.Request, "append", forgetful


@breaks(2)
def a_spent_grant_is_used_again():
    yield gate, "_is_used_up", lambda *call: False


@breaks(2)
def an_amendment_is_dropped():
    yield terms.Terms, "amend", lambda self, *amendment: self


@breaks(2)
def a_standing_grant_outlives_its_revocation():
    revoked = grant_table.TABLE["revoked"]._replace(moves={})
    yield grant_table, "TABLE", {**grant_table.TABLE, "revoked": revoked}
    yield _appends(lambda append: append._replace(tag=None) if b'"t":"revoked"' in append.line else append)


@breaks(2)
def a_standing_grant_covers_every_scope():
    yield grants.Standing, "covers", lambda *scope: True
    yield grants.names, "grant_tag", lambda *scope: grants.names.LIVE_GRANTS


@breaks(3)
def the_last_decision_wins():
    def overrule(self, request, person, action, wish_at, **terms):
        request.append(wish_at(self._now()))
        return self.approval(request.id)

    yield approval_table, "require_writable", lambda *record: None
    yield Approvals, "_decide", overrule


@breaks(3)
def a_denial_covers_only_its_own_call():
    yield gate, "_earlier_denial", _nothing


def _policy_without(**parts):
    """The gate asks for less, both when it parks and when it judges."""
    today = policy.today
    return policy, "today", lambda *call: structs.replace(today(*call), **parts)


@breaks(2, 3, played_in=deciding)
def one_approval_is_always_enough():
    yield _policy_without(approvers=1)


@breaks(2, played_in=deciding)
def the_same_person_counts_twice():
    yield approval_table, "_has_approved", lambda *name: False


@breaks(2, played_in=deciding)
def names_are_compared_as_typed():
    yield approval_table, "folded", lambda name: name


@breaks(2, 3, played_in=deciding)
def a_role_is_not_needed():
    yield approval_table, "missing_roles", lambda *roles: []


@breaks(3, played_in=deciding)
def a_role_is_not_needed_to_deny_or_extend():
    objection = approval_table.objection
    yield approval_table, "objection", lambda *asked: objection(*asked) if asked[1] == "approve" else ""


@breaks(2, 3, played_in=deciding)
def whoever_asked_may_approve():
    yield approval_table, "is_barred", lambda *name: False


@breaks(2, 3, played_in=deciding)
def every_parameter_may_be_amended():
    yield approval_table, "may_amend", lambda *name: True


@breaks(2, played_in=deciding)
def an_amendment_keeps_the_approvals_of_other_arguments():
    yield approval_table, "_for_the_same_arguments", lambda state, record: state.consents


@breaks(3, played_in=deciding)
def an_approval_with_no_set_drops_an_amendment():
    yield approval_table, "overlooks", lambda *seen: False


@breaks(3, played_in=deciding)
def a_decision_that_is_too_late_is_acknowledged():
    yield approval_table, "agrees", lambda *decisions: True


@breaks(3, played_in=deciding)
def whoever_loses_a_race_is_neither_counted_nor_told():
    write = Approvals._write_decision
    yield Approvals, "_write_decision", lambda *line: write(*line) or True


@breaks(3, played_in=deciding, faults=("power loss",))
def one_of_several_approvals_is_only_process():
    yield _level(records.Consented, Durability.PROCESS)
    yield stream.Stream, "flush", lambda self: None


@breaks(2, played_in=deciding)
def the_policy_on_record_is_trusted():
    yield approval_table, "satisfies", lambda *policy: True


@breaks(2, played_in=deciding)
def the_policy_of_an_amendment_is_left_out():
    today = policy.today
    yield policy, "today", lambda call, asked, amended=None: today(call, asked)


@breaks(2, played_in=deciding)
def the_policy_of_what_was_first_asked_is_left_out():
    today = policy.today
    yield policy, "today", lambda call, asked, amended=None: today(call, amended or asked)


@breaks(3, played_in=deciding)
def a_pending_approval_is_not_tightened():
    yield policy, "tighten", _nothing


@breaks(2, played_in=deciding)
def a_standing_grant_covers_every_role():
    yield grant_table, "folded", lambda role: ""


@breaks(3, played_in=deciding)
def not_yet_is_final():
    yield approval_table, "covers_repeats", lambda state: state.decided.verdict == "denied"


@breaks(3)
def a_signal_is_delivered_twice():
    yield inbox.Inbox, "_is_new", lambda *signal: True


@breaks(3)
def a_holder_ignores_a_cancel():
    halt = stops.Stops.halt
    yield stops.Stops, "halt", lambda self, error: "cancelled" in str(error) or halt(self, error)


@breaks(4)
def a_recorded_step_is_run_again():
    replay = outcomes.replay

    async def forgetful(call, *past):
        return outcomes.NOT_REPLAYED if call.kind == "model" else await replay(call, *past)

    yield outcomes, "replay", forgetful


@breaks(5)
def recovery_overlooks_a_settled_key():
    is_over = runs.is_over
    yield runs, "is_over", lambda backend, run, wait, *more: wait.on != "key" and is_over(backend, run, wait, *more)


@breaks(5)
def a_signal_gives_no_lead():
    yield _appends(lambda append: append._replace(tag=None) if append.stream.startswith(names.SIGNAL) else append)


@breaks(5)
def a_lead_is_cleared_while_its_run_is_under_way():
    yield wake_index, "_is_indexed", lambda *run: True
    yield finding._Search, "follow", lambda *lead, follow=finding._Search.follow: follow(*lead) and False


@breaks(5)
def a_failed_block_undoes_nothing():
    yield undo.Undoing, "_undo", _nothing


# One for each rule of the scheduler


@breaks(4, played_in=concurrent)
def outcomes_are_handed_out_as_they_are_asked_for():
    yield order.Order, "_push", lambda self, turn, push=order.Order._push: push(self, _first_in_line(turn))


def _first_in_line(turn):
    turn.position = 0 if turn.recorded else turn.position
    return turn


_DERIVED = Op("gather", inner=(Op("scoped branch", inner=(Op("derived"),)),) * 2)
_RENAMED = {"programs": ((_DERIVED, Op("signal")),), "faults": ("renamed scope",), "limits": None}


@breaks(1, 4, played_in=concurrent, **_RENAMED)
def there_is_no_barrier():
    yield scheduler.Scheduler, "pass_barrier", _nothing


@breaks(1, 4, played_in=concurrent, **_RENAMED)
def after_a_stall_an_effect_goes_ahead():
    yield barrier, "in_the_way", lambda *claim: None


_QUEUED = Op("semaphore", inner=tuple(Op("branch", inner=(Op(kind),)) for kind in ("step", "booking", "reconciled")))


@breaks(4, played_in=concurrent, programs=((_QUEUED,),), limits=None)
def a_retry_waits_for_what_is_queued_behind_it():
    yield history.History, "follows_a_failure", lambda *past: False


@breaks(4, 5, played_in=concurrent)
def a_cut_call_does_not_wait_to_be_cut_again():
    async def at_once(*call):
        raise CancelledError

    yield outcomes, "_be_cut_again", at_once


_CUT = Op("durable.timeout", caught=True, inner=(Op("step"), Op("step")))


@breaks(1, 4, played_in=concurrent, programs=((_CUT, Op("signal")),), limits=None)
def the_firing_of_a_timeout_is_not_recorded():
    async def unrecorded(self):
        self._fired = outcomes.failure(self._call, self._error(), "raised"), 0

    yield timeout._Recorded, "_record_firing", unrecorded


@breaks(4, 5, played_in=concurrent)
def a_run_whose_branches_are_all_parked_never_suspends():
    yield timekeeper.Timekeeper, "find_quiet", lambda self: False


@breaks(4, 5, played_in=concurrent)
def the_end_does_not_wait_for_calls_in_flight():
    yield in_flight, "wait_for_calls", _nothing
    yield attempt.Attempt, "refuse_more_records", lambda self: None


@breaks(1, 4, played_in=concurrent)
def identical_calls_share_one_record():
    yield lanes.Lane, "next_id", lambda self, first: first


@breaks(5, played_in=concurrent)
def a_drain_lets_new_calls_begin():
    yield draining, "_may_be_stopped", lambda call: False


@breaks(5, played_in=concurrent)
def a_drained_run_is_not_left_ready():
    left_ready = draining._left_ready
    yield draining, "_left_ready", lambda attempt: left_ready(attempt)._replace(wait=records.Wait("timer"))


@breaks(6, played_in=concurrent)
def a_slot_is_given_back_before_its_body_runs():
    yield limit.Slot, "before_body", lambda self: self._let_go(self._call, self._share)


@breaks(6, played_in=concurrent)
def a_rate_forgets_the_starts_of_the_period_before():
    free_at = limits.Starts._free_at
    yield limits.Starts, "_free_at", lambda self, ahead: free_at(self, ahead) if self._during >= self._most else 0


@breaks(6, played_in=concurrent)
def each_process_has_slots_of_its_own():
    hold = limit_lines.Share._hold
    yield limit_lines.Share, "_take_slot", lambda self, taken: hold(self, program.world.scheduler.started + 9)


@breaks(5, played_in=concurrent)
def a_search_misses_the_queues_of_limits():
    yield queues, "fronts", lambda *args, **options: ([], [])


def catch(name):
    """The first seed whose schedule breaks an invariant that it should, and passes without the break."""
    for seed in range(PATIENCE):
        try:
            with ExitStack() as applied, world.simulating():
                for replacement in BREAKS[name].patches():
                    applied.enter_context(patch.object(*replacement))
                BREAKS[name].play(seed)
        except AssertionError as error:
            if error.invariant is None:
                raise AssertionError(f"The break '{name}' no longer fits the code: {error!s:.300}") from error
            if error.invariant in BREAKS[name].invariants and _passes(BREAKS[name], seed):
                return seed, str(error).partition("\n")[0]
    raise AssertionError(f"The break '{name}' was not caught in {PATIENCE:,} schedules, or is no longer reached.")


def _passes(unapplied, seed):
    try:
        with world.simulating():
            return unapplied.play(seed)
    except AssertionError:
        return None


def main(wanted):
    missed = 0
    names = [name for name in BREAKS if not wanted or wanted in name]
    for name in names:
        try:
            seed, violation = catch(name)
            print(f"caught  {name:48} seed {seed:<6} {violation:.90}", flush=True)
        except (AssertionError, AttributeError) as error:
            missed += 1
            print(f"MISSED  {name:48} {error}", flush=True)
    print(f"{len(names) - missed} of {len(names)} breaks were caught.")
    return 1 if missed or not names else 0


if __name__ == "__main__":
    sys.exit(main(" ".join(sys.argv[1:])))
