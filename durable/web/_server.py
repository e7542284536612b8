"""The console on this machine, behind a token.

Browsers send a cookie to every port of a host, but only under the cookie's path. So the console is served under a
random path, which no other server on this machine knows.
"""

from __future__ import annotations

import secrets
import socket
from contextlib import suppress
from urllib.parse import quote, urlencode

import uvicorn
from starlette.requests import Request
from starlette.responses import RedirectResponse
from starlette.types import Receive, Scope, Send

from durable._errors import UsageError
from durable._operator.base import signed
from durable._operator.journal import Journal
from durable.web._guard import Guard
from durable.web._routes import console

_COOKIE = "durable-console"


def serve(journal: Journal, port: int | None, hosts: tuple[str, ...]) -> None:
    with _listen(0 if port is None else port) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio does not, on a socket made this way.
        port = listener.getsockname()[1]
        door = _Door(journal)
        app = Guard(door, door.decider, hosts, "Open the link that `durable ui` printed. It changes at each start.")
        # No access log, since the first request holds the token; and the application's logging is left as it is.
        config = uvicorn.Config(
            app, log_config=None, access_log=False, proxy_headers=False, ws="none", timeout_graceful_shutdown=5
        )
        with suppress(KeyboardInterrupt):
            print(f"The console is at http://127.0.0.1:{port}{door.path}/?token={door.token}", flush=True)
            uvicorn.Server(config).run([listener])


def _listen(port: int) -> socket.socket:
    if type(port) is not int or not 0 <= port <= 65535:
        raise UsageError(f"The port {port!r:.80} is not a whole number from 0 to 65535.")
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        why = str(error.strerror).partition(" (while")[0].rstrip(".").lower()
        raise UsageError(f"The console cannot listen on port {port}: {why}. Pick another port, or none.") from error


class _Door:
    """Trades the token in a link for a cookie, so that it stays out of the address bar and the history."""

    def __init__(self, journal: Journal) -> None:
        self.path = f"/{secrets.token_hex(16)}"
        self.token = secrets.token_hex(24)
        self._session = secrets.token_hex(24)
        self._name = signed(None, "")["by"]
        self._console = console(journal)

    async def decider(self, request: Request) -> str | None:
        first = request.scope["path"].removeprefix("/").partition("/")[0]
        if not _same(f"/{first}", self.path):
            return None
        known = _same(request.cookies.get(_COOKIE, ""), self._session) or self._has_token(request)
        return self._name if known else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not self._has_token(request := Request(scope)):
            await self._console({**scope, "root_path": self.path}, receive, send)
            return
        rest = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
        response = RedirectResponse(quote(scope["path"]) + (rest and f"?{rest}"), 303)
        response.set_cookie(_COOKIE, self._session, path=self.path, httponly=True, samesite="lax")
        await response(scope, receive, send)

    def _has_token(self, request: Request) -> bool:
        return request.method == "GET" and _same(request.query_params.get("token", "").strip(), self.token)


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(), secret.encode())
