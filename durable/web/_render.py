"""Templates, and the links and figures in them."""

from __future__ import annotations

import hashlib
import secrets
from datetime import UTC, datetime
from functools import partial
from typing import Any
from urllib.parse import quote, unquote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from starlette.requests import Request
from starlette.responses import HTMLResponse

from durable._journal.views import Approval, Effect, RunInfo
from durable._operator.journal import Journal
from durable.web import _text
from durable.web._guard import DECIDER

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))


def journal_of(request: Request) -> Journal:
    journal: Journal = request.app.state.journal
    return journal


def link(request: Request, path: str, /, **query: object) -> str:
    """Free text goes in the query: in a path, browsers and proxies would fold its slashes and dots."""
    pairs = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return quote(request.scope.get("root_path", "").rstrip("/")) + path + (pairs and f"?{pairs}")


def render(request: Request, template: str, code: int = 200, /, **values: Any) -> HTMLResponse:
    shared = {"link": partial(link, request), "decider": request.scope[DECIDER], "journal": journal_of(request)}
    page = _templates.get_template(template).render(shared | {"now": datetime.now(UTC), "failure": None} | values)
    return HTMLResponse(page, code)


def shown(item: Approval | Effect) -> str:
    """What a form says that it showed. An approval can be amended, and a key can be claimed anew."""
    if isinstance(item, Approval) and item.amended:
        return f"{item.created_at.isoformat()} {_anchor(item.amended)}"
    moment = item.created_at if isinstance(item, Approval) else item.started_at
    return moment.isoformat() if moment else "none"


def shown_wait(journal: Journal, run: RunInfo, name: str) -> str:
    """Tells a run's wait for a signal from its next wait for the same name, and from one that has been answered."""
    return f"{run.updated_at.isoformat()} {len(journal._backend.signals(run.id, name)[1])}"


def _anchor(*parts: object) -> str:
    return "x" + hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@pass_context
def _distance(context: Context, moment: datetime) -> str:
    seconds = abs((moment - context["now"]).total_seconds())
    for unit, size in _UNITS:
        if seconds >= size * (2 if unit != "minute" else 1):
            count = round(seconds / size)
            return f"{count} {unit}{'s' * (count != 1)}"
    return "under a minute"


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _count(number: int, noun: str = "") -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}" if noun else f"{number:,}"


_templates = Environment(
    loader=PackageLoader("durable.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(anchor=_anchor, nonce=secrets.token_hex, excerpt=_text.excerpt, shown=shown)
_templates.filters.update(
    bare=_text.bare,
    block=_text.block,
    count=_count,
    distance=_distance,
    duration=_duration,
    editable=_text.editable,
    line=_text.line,
    unquote=unquote,
)
