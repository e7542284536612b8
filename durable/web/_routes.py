"""The console's addresses, which are kept for good. Each group of pages lists its own, beside its forms.

A page reads the journal through its public calls, and shows a bounded amount.
"""

from __future__ import annotations

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Mount

from durable._errors import DurableError
from durable._operator.journal import Journal
from durable.web import _approvals, _audit, _grants, _inbox, _keys, _overview, _runs, _values
from durable.web._forms import refused
from durable.web._static import Static


def console(journal: Journal) -> Starlette:
    """Every page and action, unguarded."""
    app = Starlette(
        routes=[
            *_inbox.ROUTES,
            *_approvals.ROUTES,
            *_grants.ROUTES,
            *_audit.ROUTES,
            *_overview.ROUTES,
            *_keys.ROUTES,
            *_runs.ROUTES,
            *_values.ROUTES,
            Mount("/static", Static(packages=[("durable.web", "static")])),
        ],
        exception_handlers={DurableError: refused, HTTPException: refused},
    )
    app.state.journal = journal
    return app
