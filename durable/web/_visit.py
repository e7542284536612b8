"""What one page leaves for the next, in cookies, so that no address holds it: a banner, and the filters of a list.

A page that the script fetches, to keep another one current, neither takes nor leaves anything.
"""

from __future__ import annotations

import hashlib
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from starlette.requests import Request
from starlette.responses import Response

_BANNER_SECONDS = 30
_LONGEST = 1000
"""Characters, so that a few cookies together stay within what servers take in a header."""


class Banner(NamedTuple):
    """What an action has done. It is shown once, on the page that the action leads to."""

    text: str
    tone: Literal["good", "warn"] = "good"


def leave_banner(request: Request, response: Response, address: str, banner: Banner) -> None:
    _set(request, response, _cookie("banner", address), f"{banner.tone} {banner.text}", _BANNER_SECONDS)


def banner_for(request: Request) -> Banner | None:
    tone, _, text = unquote(request.cookies.get(_cookie("banner", _address(request)), "")).partition(" ")
    return Banner(text, "good" if tone == "good" else "warn") if text and _is_viewed(request) else None


def forget_banner(request: Request, response: Response) -> None:
    _set(request, response, _cookie("banner", _address(request)), "", 0)


def remember_list(request: Request, response: Response) -> None:
    if _is_viewed(request):
        query = str(request.query_params)
        _set(request, response, _cookie("list", request.scope["path"]), query if len(query) <= _LONGEST else "", None)


def as_last_seen(request: Request, address: str) -> str:
    """The address of a list, with its filters. The page before comes first, since another tab may have other ones."""
    before = urlsplit(request.headers.get("referer", ""))
    query = before.query if before.path == address else unquote(request.cookies.get(_cookie("list", address), ""))
    return f"{address}?{urlencode(parse_qsl(query))}".removesuffix("?")


def _is_viewed(request: Request) -> bool:
    return request.method == "GET" and "x-in-place" not in request.headers


def _address(request: Request) -> str:
    return f"{request.scope['path']}?{request.query_params}"


def _cookie(kind: str, address: str) -> str:
    """Each page has its own, so one tab never shows what was meant for another."""
    page = unquote(address).removesuffix("?")
    return f"durable-{kind}-{hashlib.sha256(page.encode()).hexdigest()[:16]}"


def _set(request: Request, response: Response, name: str, text: str, seconds: int | None) -> None:
    path = quote(request.scope.get("root_path", "").rstrip("/")) or "/"
    response.set_cookie(name, quote(text[:_LONGEST], safe=""), seconds, path=path, httponly=True, samesite="lax")
