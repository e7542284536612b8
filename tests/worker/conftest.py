import pytest

from durable._operator import recovery


@pytest.fixture
def no_polling(monkeypatch):
    """A worker looks once as it starts, and then has only the news of its own process."""
    monkeypatch.setattr(recovery, "INTERVAL", 3600)
