"""The `Journal`."""

from __future__ import annotations

import os
import sys
import threading
import traceback
import warnings
from collections.abc import Mapping
from itertools import takewhile
from typing import Any, Self

from durable._declare.budget import Budget, allowance_of
from durable._engine.plan import Plan
from durable._errors import UsageError
from durable._format import codec
from durable._format.durations import Duration, seconds
from durable._format.records import Opened
from durable._journal import names, namespaces, upgrade
from durable._journal.backend import Backend
from durable._journal.clock import Clock
from durable._journal.receipt import require_ready
from durable._journal.transfer import import_once
from durable._operator.aio import AsyncJournal
from durable._operator.audit import Audit
from durable._operator.effects import Effects
from durable._operator.following import Following
from durable._operator.forks import Forks
from durable._operator.listings import Listings
from durable._operator.recovery import Recovery
from durable._operator.runs import Runs
from durable._operator.stats import Statistics
from durable._operator.upkeep import Upkeep
from durable._ops.run import Run
from durable._stores import locating, open_store
from durable._worker.choosing import Chooser
from durable._worker.schedules import Ticker
from durable.store import Store

_defaults: dict[str | None, Backend] = {}
_opening_default = threading.Lock()


class Journal(Statistics, Runs, Listings, Audit, Effects, Recovery, Following, Forks, Upkeep):
    """Where runs, keys and approvals are recorded. One object can serve every thread of a process.

    Args:
        url: `sqlite:///relative.db`, `sqlite:////absolute.db`, `file:///a/folder`, `postgresql://host/db`,
            `mongodb://host/db` or `memory://`, or an open `durable.store.Store`. It defaults to `DURABLE_URL`, and
            then to SQLite at `.durable/journal.db` in the program's project.
        namespace: A tenant. Namespaces share nothing.
        create: By default a missing journal is created on this host, and refused on a server, where `durable init`
            creates and upgrades it. `True` creates and upgrades either kind at once. `False` refuses any that is
            missing, since an empty one would re-arm every key.
        import_from: The URL of a journal to copy in, once, before anything else.
        clock: The source of time, for tests.
        lease: How long a run stays held after its holder falls silent, on a store that many hosts share.
        heartbeat: How often a holder renews its lease. It defaults to a third of `lease`.
    """

    def __init__(
        self,
        url: str | Store | None = None,
        *,
        namespace: str = "default",
        create: bool | None = None,
        import_from: str | None = None,
        clock: Clock | None = None,
        lease: Duration = 30,
        heartbeat: Duration | None = None,
    ) -> None:
        names.checked(namespace, "namespace", names.NAMESPACE_LIMIT)
        ttl = seconds(lease, "lease")
        beat = ttl / 3 if heartbeat is None else seconds(heartbeat, "heartbeat")
        if not 0 < beat <= ttl / 2:
            raise UsageError("The heartbeat must be above zero, and at most half of the lease.")
        store = url if isinstance(url, Store) else _open(url, namespace, create)
        try:
            if store is not url:
                namespaces.require_meant(store, namespace)
            if import_from is not None:
                import_once(store, import_from, namespace=namespace, on_server=bool(create))
            if create:
                upgrade.before_first_write(store, namespace, on_server=True)
            require_ready(store)
        except BaseException:
            store.close()
            raise
        self._backend = Backend(store, namespace, clock or Clock(), ttl, beat)
        self._chooser = Chooser(self._backend)
        self._ticker = Ticker(self._backend)

    @property
    def aio(self) -> AsyncJournal:
        """The same methods, to await."""
        return AsyncJournal(self)

    @property
    def url(self) -> str:
        """The resolved URL, without credentials."""
        return self._backend.store.location

    @property
    def namespace(self) -> str:
        """The tenant that this object serves."""
        return self._backend.namespace

    @property
    def shared(self) -> bool:
        """Whether processes on other hosts can use this journal."""
        return self._backend.store.shared

    def run(
        self,
        run_id: str,
        *,
        agent: str = "",
        task: str = "",
        metadata: Mapping[str, Any] | None = None,
        budget: Budget | None = None,
    ) -> Run:
        """Start the run or resume it, in a `with` or an `async with`.

        Args:
            run_id: Any text, up to 512 characters.
            agent: A name, shown with the run and its approvals.
            task: What the run is for, shown likewise.
            metadata: Anything recordable, such as a conversation's id. These three are kept from the first attempt.
            budget: What its model steps may spend before a person is asked for more. Pass it to every attempt.
        """
        opened = Opened(
            at=0.0,
            root="",
            seed="",
            agent=names.storable(str(agent)),
            task=names.storable(str(task)),
            metadata=codec.encode(None if metadata is None else dict(metadata), "metadata"),
        )
        return Run(Plan(self._backend, names.checked(run_id, "run id"), opened, budget=allowance_of(budget)))

    def close(self) -> None:
        """Free the store's connections."""
        self._backend.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Journal {self._backend}>"


def default_backend() -> Backend:
    """The journal of a workflow that names none."""
    url = os.environ.get("DURABLE_URL")
    with _opening_default:
        if url not in _defaults:
            _defaults[url] = Journal()._backend
        return _defaults[url]


def configured_url(url: str | None) -> str | None:
    """`url`, or else `DURABLE_URL` if that is set."""
    url = os.environ.get("DURABLE_URL") if url is None else url
    if url is not None and not (isinstance(url, str) and url.strip()):
        # An empty DURABLE_URL is usually a secret that failed to load, and the default would re-arm every key.
        raise UsageError(f"The journal's URL (or DURABLE_URL) is {url!r}. Write it like sqlite:///journal.db.")
    return url


def _open(url: str | None, namespace: str, create: bool | None) -> Store:
    if url := configured_url(url):
        return open_store(url, namespace=namespace, create=create)
    path = locating.default_path(create=create)
    new = not os.path.exists(path)
    store = open_store(f"sqlite:///{path}", namespace=namespace, create=create)
    if new:
        warnings.warn(
            f"Created a new, empty journal at {path}. If your runs are recorded elsewhere, their effects can now "
            "happen again: set DURABLE_URL.",
            stacklevel=1 + _frames_inside_the_kit(),
        )
    return store


def _frames_inside_the_kit() -> int:
    """How many lie between the caller and the user's own line, counting the caller."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return len(list(takewhile(lambda module: module.startswith("durable._"), modules)))
