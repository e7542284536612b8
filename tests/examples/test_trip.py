import subprocess
import sys
from pathlib import Path

import pytest

from durable import Waiting
from examples.trip.booking import book_trip


def requests_in(output):
    return [line.partition("provider: ")[2] for line in output.splitlines() if "provider: " in line]


def test_the_demo_books_one_trip_and_undoes_the_other_last_first():
    shown = subprocess.check_output(
        [sys.executable, "-m", "examples.trip.demo"], cwd=Path(__file__).parents[2], text=True
    )
    booked = ["book a flight to Lisbon", "request a room in Lisbon"]
    assert requests_in(shown) == [*booked, "charge $900", *booked, "cancel room R-2", "cancel flight F-2"]
    assert "trip:1: succeeded" in shown
    assert "trip:2: failed" in shown


def test_a_hotel_that_never_answers_undoes_the_trip(journal, clock, monkeypatch, capsys):
    monkeypatch.setenv("DURABLE_URL", journal.url)
    with pytest.raises(Waiting):
        book_trip("3", "Oslo", "valid")
    clock.skipped = 2 * 86400
    journal.recover()
    assert journal.info("trip:3").detail.startswith("TimeoutError")
    assert requests_in(capsys.readouterr().out)[2:] == ["cancel room R-3", "cancel flight F-3"]
