"""A flight, a hotel and a payment. If any of them fails, those that were made are undone, the last first."""

import durable
from durable import approval_gate, side_effect, workflow

PRICE = 900


class CardDeclined(Exception):
    """The bank refused, so no money moved."""


def tell_provider(what: str) -> None:
    """Stands in for a request to an airline, a hotel or a bank."""
    print(f"   provider: {what}", flush=True)


@side_effect(key="flight:{trip_id}", undo=lambda result: tell_provider(f"cancel {result}"))
def book_flight(trip_id: str, city: str) -> str:
    tell_provider(f"book a flight to {city}")
    return f"flight F-{trip_id}"


@side_effect(key="room:{trip_id}", undo=lambda result: tell_provider(f"cancel {result}"))
def request_room(trip_id: str, city: str) -> str:
    tell_provider(f"request a room in {city}")
    return f"room R-{trip_id}"


@approval_gate(when=lambda amount: amount > 500, summary="Charge ${amount} for trip {trip_id}", expires="2 days")
@side_effect(key="charge:{trip_id}", not_applied=CardDeclined)
def charge(trip_id: str, card: str, amount: int) -> str:
    if card == "expired":
        raise CardDeclined("The card has expired.")
    tell_provider(f"charge ${amount}")
    return f"payment P-{trip_id}"


@workflow(id="hotel:{trip_id}")
def book_hotel(trip_id: str, city: str) -> str:
    room = request_room(trip_id, city)
    answer = durable.wait_for_signal("hotel answered", timeout="1 day")
    if not answer["confirmed"]:
        raise LookupError(f"The hotel in {city} is full.")
    return room


@workflow(id="trip:{trip_id}")
def book_trip(trip_id: str, city: str, card: str) -> list[str]:
    with durable.compensating():
        return [book_flight(trip_id, city), book_hotel(trip_id, city), charge(trip_id, card, PRICE)]
