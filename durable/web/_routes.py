"""The addresses of the console, which are kept for good, and what becomes of a refusal."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Mount, Route

from durable._errors import AlreadyDecided, DurableError, NotAllowed, NotFound, RunBusy, RunPruned, StoreError
from durable._operator.journal import Journal
from durable.web import _actions, _pages
from durable.web._actions import Form
from durable.web._pages import Failure
from durable.web._render import link
from durable.web._static import Static

_CODES = (
    (NotAllowed, 403),
    (NotFound, 404),
    (RunPruned, 410),
    (AlreadyDecided, 409),
    (RunBusy, 409),
    (StoreError, 503),
)


def console(journal: Journal) -> Starlette:
    """Every page and action, unguarded."""
    app = Starlette(
        routes=[
            Route("/", _pages.inbox),
            Route("/approvals/{id}", _pages.approval),
            _action("/approvals/{id}/approve", _actions.approve, _pages.approval),
            _action("/approvals/{id}/amend", _actions.amend, _pages.approval),
            _action("/approvals/{id}/grant", _actions.grant, _pages.approval),
            _action("/approvals/{id}/deny", _actions.deny, _pages.approval),
            Route("/effect", _pages.effect),
            _action("/effect/settle", _actions.settle, _pages.effect),
            Route("/runs", _pages.runs),
            Route("/run", _pages.run),
            _action("/run/cancel", _actions.cancel, _pages.run),
            _action("/run/signal", _actions.signal, _pages.run),
            _action("/run/fork", _actions.fork, _pages.run),
            Route("/grants", _pages.grants),
            _action("/grants/{id}/revoke", _actions.revoke, _pages.grants),
            Route("/value", _pages.value),
            Mount("/static", Static(packages=[("durable.web", "static")])),
        ],
        exception_handlers={DurableError: _refused, HTTPException: _refused},
    )
    app.state.journal = journal
    return app


def _action(path: str, act: Callable[[Request, Form], str], page: Callable[[Request, Failure], Response]) -> Route:
    def respond(request: Request, form: Form) -> Response:
        try:
            return RedirectResponse(act(request, form), 303)
        except DurableError as error:
            again = link(request, path.format(**request.path_params), **request.query_params)
            failure = Failure(_code(error), str(error), act.__name__, again, form)
        if failure.code != 503:
            with suppress(DurableError):
                return page(request, failure)
        return _pages.problem(request, failure)

    async def endpoint(request: Request) -> Response:
        async with request.form(max_files=0) as sent:
            form = {name: str(text).replace("\r\n", "\n") for name, text in sent.items()}
        return await run_in_threadpool(respond, request, form)

    return Route(path, endpoint, methods=["POST"])


def _refused(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = "There is no page at this address." if error.status_code in (404, 405) else error.detail
        return _pages.problem(request, Failure(error.status_code, message))
    return _pages.problem(request, Failure(_code(error), str(error)))


def _code(error: Exception) -> int:
    return next((code for kind, code in _CODES if isinstance(error, kind)), 400)
