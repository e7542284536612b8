"""Tools for testing code that is built on the kit. None of them needs pytest."""

from durable.testing._clock import SkippableClock
from durable.testing._conformance import StoreConformance
from durable.testing._crashes import CrashReport, crash_test
from durable.testing._exports import replay_export
from durable.testing._fakes import fake
from durable.testing._forced import replay_every_step
from durable.testing._one_call import Approve, Deny, in_a_run
from durable.testing._policy import Policy
from durable.testing._redirect import temporary_journal
from durable.testing._unopened import deferred_refusals

__all__ = [
    "Approve",
    "CrashReport",
    "Deny",
    "Policy",
    "SkippableClock",
    "StoreConformance",
    "crash_test",
    "deferred_refusals",
    "fake",
    "in_a_run",
    "replay_every_step",
    "replay_export",
    "temporary_journal",
]
