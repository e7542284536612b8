"""What every request passes first: a known host, a named person and, to change anything, one of our own pages."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from durable._errors import UsageError
from durable.web._decider import Decider

DECIDER = "durable.decider"
"""Where the person's name is put in the ASGI scope."""
ROLES = "durable.roles"

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # With no-referrer, a browser would send our own forms with `Origin: null`.
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_HOST = re.compile(r"(\[[0-9a-f:]+\]|[\w.-]+)(:\d+)?")


class Guard:
    def __init__(
        self,
        app: ASGIApp,
        decider: Callable[[Request], Awaitable[Decider | str | None] | Decider | str | None],
        hosts: str | Iterable[str],
        how_to_enter: str,
    ) -> None:
        self._app = app
        self._decider = decider
        self._how_to_enter = how_to_enter
        self._hosts = set()
        for host in hosts.replace(",", " ").split() if isinstance(hosts, str) else hosts:
            if not (name := _name_of(host)):
                raise UsageError(f"hosts= holds {host!r:.80}. Give exact names, such as 'ops.example.com'.")
            self._hosts.add(name)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif scope["type"] != "http":
            await send({"type": "websocket.close"})
        else:
            scope = dict(scope)
            await (await self._refusal(Request(scope)) or self._app)(scope, receive, with_headers)

    async def _refusal(self, request: Request) -> ASGIApp | None:
        if _name_of(request.headers.get("host", "")) not in self._hosts:
            return PlainTextResponse("The console is not served under this host name (see hosts= of create_app).", 403)
        found = await run_in_threadpool(self._decider, request)
        person = await found if inspect.isawaitable(found) else found
        name, roles = (person.name, person.roles) if isinstance(person, Decider) else (person, ())
        if not (isinstance(name, str) and name.strip()):
            return PlainTextResponse(self._how_to_enter, 403)
        if request.method not in ("GET", "HEAD") and not _from_own_page(request.headers):
            return PlainTextResponse("This request did not come from a page of the console, so it was refused.", 403)
        request.scope[DECIDER], request.scope[ROLES] = name.strip(), roles
        return None


def _name_of(host: str) -> str | None:
    found = _HOST.fullmatch(host.strip().lower())
    return found[1] if found else None


def _from_own_page(headers: Headers) -> bool:
    """No page can forge either header. Browsers send the first only over HTTPS and to loopback."""
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] == "same-origin"
    return headers.get("origin", "").partition("://")[2].lower() == headers["host"].lower()
