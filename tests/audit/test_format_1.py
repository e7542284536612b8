"""What people did under format 1 is in the audit, once."""

import itertools

import pytest

from durable import Journal, StoreError, migrate
from durable._journal import upgrade
from durable._journal.audit import logs
from durable._operator.initialising import initialise
from durable._stores import open_store
from tests.audit.scenes import actions, dying, park
from tests.golden.journals import restore
from tests.journal.test_upgrade import damage_receipt
from tests.stores.rig import contents, forked


@pytest.fixture
def old(url, request):
    restore("v1", url, lambda: request.getfixturevalue("mongod"))
    return url


def audit_of(url):
    with Journal(url, create=False) as journal:
        found = journal.audit()
        for entry in found:
            assert entry in journal.audit(run_id=entry.run_id)
            assert entry in journal.audit(by=entry.by or None)
        return found


def test_the_upgrade_adds_the_entries_once_and_they_outlive_prune(old, clock):
    before = contents(old)
    with Journal(old, create=False) as journal:
        unupgraded = journal.audit()
    assert contents(old) == before
    assert ", ".join(f"{entry.action} {entry.run_id}" for entry in reversed(unupgraded)) == (
        "prune pruned, prune imported, signal everything, extend pending, amend amended, deny denied, approve revoked, "
        "grant revoked, revoke revoked, approve standing, grant standing, settle settled, cancel cancelled, fork fork, "
        "accept pending"
    )
    initialise(old, None)
    upgraded = contents(old)
    assert audit_of(old) == unupgraded
    initialise(old, None)
    assert contents(old) == upgraded
    clock.skipped = 1e9
    with Journal(old, clock=clock) as journal:
        assert {"revoked", "cancelled"} <= set(journal.prune(0, by="the test"))
    assert [entry for entry in audit_of(old) if entry.by != "the test"] == unupgraded


def test_an_upgrade_killed_midway_is_finished_with_each_entry_once(tmp_path):
    for number in itertools.count(0, 5):
        restore("v1", url := f"sqlite:///{tmp_path}/{number}.db", None)
        with Journal(url) as journal:
            wanted = journal.audit()

        def killed_upgrade(url=url, number=number):
            dying(url, number)._backend.before_write()

        was_killed = forked(killed_upgrade)
        initialise(url, None)
        assert audit_of(url) == wanted
        if not was_killed:
            break
    assert number > 30


def test_a_migration_adds_them_and_can_be_repeated_if_it_is_cut_short_after_that(tmp_path, monkeypatch):
    restore("v1", source := f"sqlite:///{tmp_path}/old.db", None)
    target = f"file://{tmp_path}/new"

    def fail(receipt):
        raise StoreError("The disk is full.")

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="full"):
        patch.setattr(upgrade, "mark_done", fail)
        migrate(source, target)
    assert open_store(target, namespace="default", create=False).streams(logs.DAYS)
    migrate(source, target)
    assert audit_of(target) == audit_of(source) != []


def test_a_cancel_of_format_1_is_one_entry_however_many_children_it_reached(released, tmp_path):
    released.must(
        f"journal = durable.Journal({(url := f'sqlite:///{tmp_path}/old.db')!r})",
        "def child(): durable.wait_for_signal('never')",
        "with suppress(durable.Suspended), journal.run('r'): durable.workflow(id='child')(child)()",
        "journal.cancel('r', by='Ana')",
        "assert journal.info('child').status == 'cancelled'",
    )
    initialise(url, None)
    assert [(entry.action, entry.by, entry.run_id) for entry in audit_of(url)] == [("cancel", "Ana", "r")]


def test_the_repair_of_a_receipt_is_in_the_audit(journal):
    park(journal, "r")
    damage_receipt(journal.url, 0)
    initialise(journal.url, None, repair={"by": "Ana", "reason": ""})
    with Journal(journal.url) as repaired:
        assert actions(repaired, by="Ana") == ["accept"]
