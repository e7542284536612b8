"""A deploy as a fault: the worker that holds a run drains, and its time may run out."""

from contextvars import Context

from durable._engine import seams
from durable._engine.plan import Plan
from durable._scheduler.drivers import SYNC, drive
from durable._worker import dispatch, draining
from tests.simulation.scheduler import Violation

PATIENCES = (None, None, 0, 0.05, 0.3)
"""The seconds after which a drain runs out. `None` is long enough."""


class Drains(seams.Wrapper):
    """Each actor that recovers a run is a worker with a drain of its own."""

    def __init__(self, world):
        self.world, self.sessions, self.too_late = world, {}, set()

    def recover(self, journal, run):
        """As `journal.recover(run)`, but for the drain."""
        plan = Plan(journal._backend, run, recovering=True, drain=draining.Drain())
        report = dispatch.prepare_recovery(plan)
        if isinstance(report, dispatch.Prepared):
            actor = self.world.scheduler.actor
            self.sessions[actor] = report.session
            try:
                report = drive(dispatch.attempt(SYNC, report))
            finally:
                del self.sessions[actor]
        self.world.met["drained attempt"] += bool(report and "was drained" in report.detail)
        return [report] if report else []

    def maybe_begin(self):
        world, actor = self.world, self.world.scheduler.actor
        session = self.sessions.get(actor)
        if session and not session.plan.drain.has_begun and world.luck() < world.scenario.drain_rate:
            patience = world.random.choice(PATIENCES)
            world.scheduler.note("FAULT: drain, running out after", patience)
            session.plan.drain.begin()
            if patience is not None and (loop := actor.loop):
                later = lambda: loop.call_later(patience, self._run_out, session, loop)  # noqa: E731
                loop.call_soon_threadsafe(later, context=Context())

    def _run_out(self, session, loop):
        if loop.main and session.root and not session.root.attempt.closed:
            self.world.scheduler.note("the drain runs out")
            self.world.met["drain that ran out"] += 1
            self.world.cancelled.add(self.world.scheduler.actor)
            draining.cut(session.root.attempt, loop.main)

    async def call(self, call, invocation, proceed):
        session = self.sessions.get(self.world.scheduler.actor)
        if session and session.plan.drain.has_begun:
            self.too_late.add(call)
        try:
            return await proceed()
        finally:
            self.too_late.discard(call)

    async def body(self, call, invocation, proceed):
        if call in self.too_late:
            raise Violation(5, f"{call} began after its worker had begun to drain")
        return await proceed()
