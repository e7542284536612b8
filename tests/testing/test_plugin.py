import time

import pytest

import durable
from durable.testing import SkippableClock, temporary_journal

SUITE = """
import pytest, durable

real = durable.Journal("sqlite:///real.db")
tops = []
step = durable.durable_step(name="step")(lambda: 1)
default = durable.workflow(id="default", name="default")(lambda: tops.append(1) or step())
bound = durable.workflow(id="bound", name="bound", journal=real)(lambda: step())

@pytest.mark.parametrize("again", [1, 2])
def test_each_test_has_an_empty_journal(durable_journal, again, request):
    tops.clear()
    assert durable_journal.runs() == []
    default(), bound()
    assert {run.id for run in durable_journal.runs()} == {"default", "bound"}
    assert len(tops) == (2 if request.config.getoption("--durable-replay") else 1)

def test_the_real_journal_is_back_and_empty():
    assert real.url.endswith("real.db") and real.runs() == []
"""


@pytest.mark.parametrize("options", [(), ("--durable-replay",)])
def test_the_fixture_stands_in_for_every_journal_of_a_users_suite(pytester, options):
    pytester.makepyfile(SUITE)
    pytester.runpytest_subprocess("--strict-markers", "-Werror", *options).assert_outcomes(passed=3)
    assert not (pytester.path / ".durable").exists()


def test_a_suite_that_does_not_use_the_plugin_does_not_import_the_kit(pytester):
    pytester.makepyfile(
        "import sys\ndef test(): assert 'durable_pytest' in sys.modules and 'durable' not in sys.modules"
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


PRODUCTION_APP = """
import durable

journal = durable.Journal("sqlite:///production.db", create=False)
greet = durable.workflow(id="greet", name="greet", journal=journal)(lambda: "hello")
"""
PRODUCTION_TESTS = """
import pytest

def test_with_the_fixture(durable_journal):
    import app
    assert app.greet() == "hello" and durable_journal.info("greet").status == "succeeded"

def test_without_it_the_journal_is_still_refused():
    import app, durable
    for use in (app.greet, app.journal.runs, lambda: durable.Journal("sqlite:///production.db", create=False)):
        with pytest.raises(durable.StoreError, match="no journal at"):
            use()
"""
IMPORTS = {
    "the test's module": ("", "import app"),
    "conftest": ("import app", ""),
    "a session's fixture": ("import pytest\n@pytest.fixture(scope='session', autouse=True)\ndef f(): import app", ""),
}


@pytest.mark.parametrize("where", IMPORTS)
def test_an_app_whose_journal_is_only_in_production_can_be_tested(pytester, where):
    conftest, head = IMPORTS[where]
    pytester.makepyfile(app=PRODUCTION_APP, conftest=conftest, test_app=head + PRODUCTION_TESTS)
    pytester.runpytest_subprocess().assert_outcomes(passed=2)
    assert not (pytester.path / "production.db").exists()


def test_a_hook_on_the_fixture_fires_for_the_default_journal(durable_journal):
    parked = []
    durable_journal.on_approval(parked.append)
    with pytest.raises(durable.ApprovalPending) as pending:
        durable.workflow(id="run", name="gated")(lambda: durable.approval_gate(lambda: None)())()
    assert [approval.id for approval in parked] == [pending.value.approval_id]


def test_a_journal_made_in_the_block_fails_closed_after_it(tmp_path):
    with temporary_journal():
        leaked = durable.Journal(f"sqlite:///{tmp_path}/real.db")
    with pytest.raises(durable.StoreError), leaked.run("run"):
        pass
    assert list(tmp_path.iterdir()) == []


def test_advancing_the_clock_brings_a_timer_due(durable_journal, durable_clock):
    flow = durable.workflow(id="run", name="sleeper")(lambda: durable.sleep("2 days") or "awake")
    with pytest.raises(durable.Waiting):
        flow()
    durable_clock.advance("1 day")
    assert durable_journal.ready() == []
    durable_clock.advance("1 day")
    assert [report.outcome for report in durable_journal.recover()] == ["succeeded"]


def test_the_clock_skips_a_long_pause_and_refuses_a_bare_number_in_text():
    clock = SkippableClock()
    assert isinstance(clock, durable.Clock)
    assert (clock.wait(3000), clock.wait(0.05)) == (0, 0.05)
    assert clock.time() - time.time() > 2000
    with pytest.raises(durable.UsageError, match="no unit"):
        clock.advance("2")
