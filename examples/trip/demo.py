"""Books one trip that goes through and one that is undone: `python -m examples.trip.demo`."""

import logging
import os
import tempfile

from durable import Journal, Waiting

from .booking import book_trip


def recover(journal: Journal, trip_id: str) -> None:
    """In production, `durable recover --app examples.trip.booking --watch` does this by itself."""
    journal.recover()
    run = journal.info(f"trip:{trip_id}")
    print(f"   {run.id}: {run.status}")
    if run.status == "failed":
        print(f"   {run.detail}")


def play(journal: Journal, trip_id: str, card: str) -> None:
    print(f"\nTrip {trip_id}, with a card that is {card}")
    print("1. The flight is booked. A child run asks for a room, and waits for the hotel's answer.")
    try:
        book_trip(trip_id, "Lisbon", card)
    except Waiting as waiting:
        print(f"   {waiting}")

    print("2. The hotel confirms. The child ends, and its parent goes on to a charge that needs a person.")
    journal.signal(f"hotel:{trip_id}", "hotel answered", {"confirmed": True})
    recover(journal, trip_id)

    [approval] = journal.approvals()
    print(f"3. The demo approves: {approval.summary}.")
    journal.approve(approval.id, by="demo")
    recover(journal, trip_id)


def main() -> None:
    logging.getLogger("durable").setLevel(logging.ERROR)  # The demo reports the failed run itself.
    with tempfile.TemporaryDirectory(prefix="durable-trip-") as folder:
        os.environ["DURABLE_URL"] = f"sqlite:///{folder}/journal.db"
        with Journal() as journal:
            play(journal, "1", card="valid")
            play(journal, "2", card="expired")


if __name__ == "__main__":
    main()
