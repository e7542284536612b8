"""The operator's console: approvals, unknown effects, runs and grants, in a browser. It needs the `ui` extra."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from durable._errors import UsageError
from durable._extras import missing_extra
from durable._operator.journal import Journal
from durable.web._decider import Decider

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.types import ASGIApp

__all__ = ["Decider", "create_app", "serve"]

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")


def serve(journal: Journal, *, port: int | None = None) -> None:
    """Serve the console on 127.0.0.1 until interrupted, and print the link that opens it.

    Whoever has the link decides under the name of this process's user.

    Args:
        journal: The journal to show.
        port: It defaults to one that is free.
    """
    _require_extra("starlette", "jinja2", "python_multipart", "uvicorn")
    from durable.web import _server

    _server.serve(journal, port, _LOOPBACK)


def create_app(
    journal: Journal,
    *,
    decider: Callable[[Request], Awaitable[Decider | str | None] | Decider | str | None],
    hosts: str | Iterable[str] = _LOOPBACK,
) -> ASGIApp:
    """The console as an ASGI app, to mount at any path behind your own login.

    Args:
        journal: The journal to show.
        decider: Given each request, it returns the name to record with that person's decisions, or a `Decider`,
            which adds their roles. With no name, the request is refused. It may be sync or async.
        hosts: The names under which browsers reach it, on any port. Any other `Host` header is refused.
    """
    _require_extra("starlette", "jinja2", "python_multipart")
    from durable.web._guard import Guard
    from durable.web._routes import console

    if not callable(decider):
        raise UsageError(f"decider= is {decider!r:.80}. Pass a function from a request to the name of its user.")
    return Guard(console(journal), decider, hosts, "Sign in to use this console.")


def _require_extra(*modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise UsageError(missing_extra("The console", "ui"))
