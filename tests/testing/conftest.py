import pytest


class Outbox:
    """A fake provider whose state outlives a killed process."""

    def __init__(self, path):
        self.path = path
        self.reset()

    def reset(self):
        self.path.write_text("")

    def send(self, what):
        with self.path.open("a") as file:
            file.write(f"{what}\n")
        return f"sent {what}"

    @property
    def sent(self):
        return self.path.read_text().splitlines()

    def holds(self, *expected):
        def check():
            assert self.sent == list(expected), f"{self.sent} was sent"

        return {"reset": self.reset, "check": check}


@pytest.fixture
def outbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Outbox(tmp_path / "outbox")
