"""Templates, and the links and figures in them."""

from __future__ import annotations

import hashlib
import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any
from urllib.parse import quote, unquote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from starlette.requests import Request
from starlette.responses import HTMLResponse

from durable._errors import NotFound
from durable._journal.views import Approval, Effect, Grant
from durable._operator import next_steps
from durable._operator.journal import Journal
from durable.web import _fields, _text, _visit
from durable.web._guard import DECIDER, ROLES

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))


@dataclass
class Failure:
    """A request that was refused, with what the person had typed."""

    code: int
    message: str
    action: str = ""
    url: str = ""
    typed: dict[str, str] = field(default_factory=dict)
    is_restored: bool = False
    """A form on the page holds what was typed. If none does, the page ends with a copy of it."""

    def restore(self) -> dict[str, str]:
        self.is_restored = True
        return self.typed


def journal_of(request: Request) -> Journal:
    journal: Journal = request.app.state.journal
    return journal


def link(request: Request, path: str, /, **query: object) -> str:
    """Free text goes in the query: in a path, browsers and proxies would fold its slashes and dots."""
    pairs = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return quote(request.scope.get("root_path", "").rstrip("/")) + path + (pairs and f"?{pairs}")


def render(request: Request, template: str, failure: Failure | None = None, /, **values: Any) -> HTMLResponse:
    banner = _visit.banner_for(request)
    shared = {
        "link": partial(link, request),
        "back_to": lambda path: _visit.as_last_seen(request, link(request, path)),
        "decider": request.scope[DECIDER],
        "roles": request.scope[ROLES],
        "journal": journal_of(request),
        "now": datetime.now(UTC),
        "failure": failure,
        "banner": banner,
    }
    response = HTMLResponse(_templates.get_template(template).render(shared | values), failure.code if failure else 200)
    if banner:
        _visit.forget_banner(request, response)
    return response


def render_list(request: Request, template: str, /, **values: Any) -> HTMLResponse:
    """As `render`, for a page with filters. A `back_to` link on a later page returns to it with the same ones."""
    response = render(request, template, **values)
    _visit.remember_list(request, response)
    return response


def shown(item: Approval | Effect) -> str:
    """What a form says that it showed. An approval can be amended, and a key can be claimed anew."""
    if isinstance(item, Approval) and item.amended:
        return f"{item.created_at.isoformat()} {_anchor(item.amended)}"
    moment = item.created_at if isinstance(item, Approval) else item.started_at
    return moment.isoformat() if moment else "none"


@pass_context
def _grant_of(context: Context, approval: Approval) -> Grant | None:
    """A grant is written after its decision, so a crash can leave the one without the other."""
    journal: Journal = context["journal"]
    try:
        return journal.grant(approval.grant_id) if approval.grant_id else None
    except NotFound:
        return None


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
_templates.globals.update(fields_of=_fields.of, grant_of=_grant_of, extensions=_fields.extensions)
_templates.globals.update(next_steps=next_steps)
_templates.filters.update(
    bare=_text.bare,
    block=_text.block,
    compact=_text.compact,
    count=_count,
    distance=_distance,
    duration=_duration,
    editable=_text.editable,
    line=_text.line,
    unquote=unquote,
)
