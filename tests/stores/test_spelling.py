"""A slip in a URL or a namespace opens no empty journal, and abandons none."""

import pytest

from durable import Journal, StoreError, UsageError, migrate
from durable._operator.initialising import initialise
from durable.store import Append
from tests.stores.rig import opened


def used(url, namespace="default"):
    with Journal(url, namespace=namespace) as journal, journal.run("r"):
        pass


def runs_in(url, namespace="default"):
    with Journal(url, namespace=namespace) as journal:
        return [run.id for run in journal.runs()]


@pytest.mark.parametrize("scheme", ["sqlite:///", "file://"])
@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("data/j?timeout=30", "query"),
        ("data/j  # the journal", "comment"),
        ('"data/j"', "quotes"),
        ("data/j'", "quotes"),
        ("\u201cdata/j\u201d", "quotes"),
        ("$HOME/j", "variable"),
        ("${DATA}/j", "variable"),
        ("%APPDATA%/j", "variable"),
        ("~/j", "variable"),
        ("data\\j", "backslash"),
        ("C:/data/j", "drive"),
        ("file:data/j", "second scheme"),
        ("data/j;Version=3", "separator"),
        ("data /j", "space"),
        ("data/j\u200b", "invisible"),
    ],
)
def test_a_leftover_in_a_path_is_refused_by_its_cause(tmp_path, scheme, typed, cause):
    with pytest.raises(StoreError, match=cause):
        Journal(f"{scheme}{tmp_path}/{typed}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("url", ['"sqlite:///j.db"', "\ufeffsqlite:///j.db", "DURABLE_URL=sqlite:///j.db"])
def test_what_comes_before_the_scheme_is_named(url):
    with pytest.raises(StoreError, match="starts with"):
        Journal(url)


def test_a_folder_that_exists_may_have_any_name(tmp_path):
    (folder := tmp_path / 'C# "$5"?').mkdir()
    used(f"sqlite:///{folder}/Ann's.db")
    assert runs_in(f"sqlite:///{folder}/Ann's.db") == ["r"]


@pytest.mark.parametrize("scheme", ["sqlite:///", "file://"])
def test_a_journal_with_an_odd_name_is_not_abandoned(tmp_path, scheme):
    clean = f"{scheme}{tmp_path}/j"
    used(clean)
    (tmp_path / "j").rename(tmp_path / "j?timeout=30")
    assert runs_in(f"{clean}?timeout=30") == ["r"]
    with pytest.raises(StoreError, match=r"there is one at .*timeout=30"):
        Journal(clean)
    used(f"{scheme}{tmp_path}/other")
    (tmp_path / "other").rename(tmp_path / "j")
    with pytest.raises(StoreError, match="both"):
        Journal(f"{clean}?timeout=30")


def test_a_padded_namespace_is_refused(url, tmp_path):
    used(url, "acme")
    for padded in ("acme\n", " acme", "\ufeffacme", "acme\xa0", '"acme"'):
        with pytest.raises(UsageError, match="Write 'acme'"):
            Journal(url, namespace=padded)
    with pytest.raises(UsageError, match="Write 'acme'"):
        initialise(url, "acme ")
    with pytest.raises(UsageError, match="Write 'acme'"):
        migrate(url, f"sqlite:///{tmp_path}/new.db", namespace="acme ")


def test_a_padded_namespace_with_a_history_is_not_abandoned(url):
    with opened(url, namespace="acme\n") as store:
        store.append(Append("key/a", 0, b"x"))
    Journal(url, namespace="acme\n").close()
    with pytest.raises(UsageError, match=r"it has 'acme\\n'"):
        Journal(url, namespace="acme")
    with opened(url, namespace="acme") as store:
        store.append(Append("key/a", 0, b"x"))
    with pytest.raises(UsageError, match="both"):
        Journal(url, namespace="acme\n")


def test_a_mistyped_database_is_refused_and_not_created(mongod):
    head, mark, options = mongod.journal_url().partition("?")
    for _ in range(2):
        with pytest.raises(StoreError, match="durable init"):
            Journal(f"{head}x{mark}{options}")
