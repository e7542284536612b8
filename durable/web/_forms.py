"""What every form has in common: how it is read, where it leads, and what becomes of a refusal."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from durable._errors import (
    AlreadyDecided,
    DurableError,
    NotAllowed,
    NotFound,
    RunBusy,
    RunPruned,
    StoreError,
    UsageError,
)
from durable._operator.typed_json import from_json
from durable.web._render import Failure, link, render
from durable.web._visit import Banner, leave_banner

Form = dict[str, str]

_BOX_BYTES = 2**20
_SENT_BYTES = 16 * _BOX_BYTES
"""A browser sends up to six bytes for each that was typed, and a box that is too full must be read to be given back."""
_CODES = (
    (NotAllowed, 403),
    (NotFound, 404),
    (RunPruned, 410),
    (AlreadyDecided, 409),
    (RunBusy, 409),
    (StoreError, 503),
)


class Done(NamedTuple):
    """What an action returns: the address of the page that shows its outcome, and what to say there."""

    address: str
    banner: Banner | None = None


def action(path: str, act: Callable[[Request, Form], Done], page: Callable[[Request, Failure], Response]) -> Route:
    """If `act` is refused, the answer is `page`, with the reason and with what was typed."""

    def respond(request: Request, form: Form) -> Response:
        try:
            _require_fit(form)
            return _redirect(request, act(request, form))
        except DurableError as error:
            again = link(request, path.format(**request.path_params), **request.query_params)
            failure = Failure(_code(error), str(error), act.__name__, again, form)
        if failure.code != 503:
            with suppress(DurableError):
                return page(request, failure)
        return render(request, "problem.html", failure)

    async def endpoint(request: Request) -> Response:
        async with request.form(max_files=0, max_part_size=_SENT_BYTES) as sent:
            form = {name: str(text).replace("\r\n", "\n") for name, text in sent.items()}
        return await run_in_threadpool(respond, request, form)

    return Route(path, endpoint, methods=["POST"])


def refused(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = "There is no page at this address." if error.status_code in (404, 405) else error.detail
        return render(request, "problem.html", Failure(error.status_code, message))
    return render(request, "problem.html", Failure(_code(error), str(error)))


def number_in(request: Request, name: str, default: int, most: int = 10**9) -> int:
    text = request.query_params.get(name, "").strip() or str(default)
    if not (text.isdecimal() and len(text) < 12 and 1 <= int(text) <= most):
        raise UsageError(f"The {name} {text!r:.80} is not a whole number from 1 to {most:,}.")
    return int(text)


def reason_in(form: Form) -> str:
    return form.get("reason", "").strip()


def typed_json(text: str, what: str) -> Any:
    return from_json(text, f"{what} is not valid JSON", 'Text needs double quotes, "like this".')


def _require_fit(form: Form) -> None:
    for text in form.values():
        if (size := len(text.encode())) > _BOX_BYTES:
            raise UsageError(f"A box holds {size:,} bytes, and its maximum size is 1 MB. Shorten what is in it.")


def _redirect(request: Request, done: Done) -> Response:
    response = RedirectResponse(done.address, 303)
    if done.banner:
        leave_banner(request, response, done.address, done.banner)
    return response


def _code(error: Exception) -> int:
    return next((code for kind, code in _CODES if isinstance(error, kind)), 400)
