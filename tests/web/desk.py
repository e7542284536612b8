"""A support desk whose gates have policies and typed arguments, and a login for the people who decide."""

import enum
from contextlib import contextmanager
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BaseModel, Field
from starlette.applications import Starlette
from starlette.responses import RedirectResponse
from starlette.routing import Mount, Route

import durable
from durable.web import Decider, create_app
from tests.web.rig import serving

STAFF = {"ann": ["finance"], "bob": ["finance"], "rita": ["finance"], "eve": []}


class Speed(enum.Enum):
    SLOW = 1
    FAST = 2


class Address(BaseModel):
    city: str
    floor: int


class Desk:
    def __init__(self, journal):
        self.journal = journal

        @durable.approval_gate(
            summary="Wire ${amount} to {to}", approvers=2, role="finance", not_by="{requester}", amend="amount"
        )
        @durable.side_effect(name="wire")
        def wire(to: str, amount: int, requester: str):
            return amount

        @durable.approval_gate(summary="Ship a replacement")
        @durable.side_effect(name="ship")
        def ship(
            count: Annotated[int, Field(ge=1, le=10)],
            price: Decimal,
            carrier: Literal["post", "courier"],
            speed: Speed,
            insured: bool,
            day: date,
            note: str | None,
            letter: str,
            copies: list[str],
            address: Address,
        ):
            return [count, price, carrier, speed, insured, day, note, letter, copies, address]

        self._wire, self._ship = wire, ship

    def wire(self, run_id, amount=5000, to="Acme", **metadata):
        return self._attempt(run_id, metadata, self._wire, to, amount, "rita")

    def ship(self, run_id):
        letter, address = "\nDear Jo,\n\nSorry.\n", Address(city="Oslo", floor=2)
        asked = (2, Decimal("9.90"), "post", Speed.SLOW, False, date(2030, 1, 31), "Fragile", letter, ["jo"], address)
        return self._attempt(run_id, {}, self._ship, *asked)

    def _attempt(self, run_id, metadata, gate, *arguments):
        """The run's result, or its approval's id while it waits."""
        try:
            with self.journal.run(run_id, agent="support", metadata=metadata or None):
                return gate(*arguments)
        except durable.ApprovalPending as pending:
            return pending.approval_id


@contextmanager
def behind_a_login(journal):
    """The address of an app in which `/login/NAME` signs one of the staff in, and `/ops` is the console."""

    def login(request):
        response = RedirectResponse("/ops/")
        response.set_cookie("user", request.path_params["name"])
        return response

    def decider(request):
        name = request.cookies.get("user")
        return Decider(name, STAFF[name]) if name in STAFF else None

    routes = [Route("/login/{name}", login), Mount("/ops", create_app(journal, decider=decider))]
    with serving(Starlette(routes=routes)) as address:
        yield address
