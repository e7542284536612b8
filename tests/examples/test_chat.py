"""The chat in real Chromium, with its server in a process that is really killed."""

# ruff: noqa: F811

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from durable import Journal
from tests.support.model_server import ModelServer, Reply, ToolCall, turns
from tests.support.world import until
from tests.web.conftest import browser, new_page, page  # noqa: F401

pytest.importorskip("fastapi")
expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.xdist_group("browser")
ROOT = Path(__file__).parents[2]


class Server:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.folder, self.address, self.process = folder, f"http://127.0.0.1:{self.port}", None
        self.url = f"sqlite:///{folder}/chat.db"

    def start(self, **settings):
        settings |= {"DURABLE_URL": self.url, "SUPPORT_LEDGER": str(self.folder / "ledger")}
        with (self.folder / "log").open("w") as log:
            command = [sys.executable, "-m", "examples.chat.app", str(self.port)]
            self.process = subprocess.Popen(command, cwd=ROOT, env=os.environ | settings, stdout=log, stderr=log)
        until(lambda: "Uvicorn running" in self.log or self.process.poll() is not None)
        assert "Uvicorn running" in self.log, self.log

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def refunds(self):
        return [json.loads(line)["amount"] for line in (self.folder / "ledger").read_text().splitlines()]


@pytest.fixture
def server(tmp_path):
    made = Server(tmp_path)
    yield made
    if made.process:
        made.process.kill()
        made.process.wait()


class HaltingModel(ModelServer):
    """A reply stops before the word "HALT" until `go_on` is set. That word is never sent."""

    def __init__(self, script):
        super().__init__(script)
        self.go_on = threading.Event()

    def chat_completions(self, request, reply):
        whole, events = super().chat_completions(request, reply)
        go_on = self.go_on

        class Halting:
            def __getitem__(self, span):
                for event in events[span]:
                    if "HALT" in str(event):
                        go_on.wait(120)
                    else:
                        yield event

        return whole, Halting()


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()


def approve(page, server):
    expect(page.get_by_text("refund: waiting for approval")).to_be_visible()
    console = page.context.new_page()
    console.goto(f"{server.address}/console/")
    card = console.locator("article", has_text="Refund $250 for order A-1001")
    card.get_by_role("button", name="Approve", exact=True).click(no_wait_after=True)


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGTERM], ids=lambda death: death.name)
def test_a_server_that_dies_in_mid_reply_repeats_no_refund_and_doubles_no_text(page, server, death):
    wordings = iter(["Your refund HALT is sent.", "It is refunded."])
    refund = Reply("One moment.", calls=(ToolCall("refund", {"order_id": "A-1001", "amount": 250}),))
    with HaltingModel(turns(refund, lambda request: next(wordings), "You are welcome.")) as model:
        server.start(OPENAI_BASE_URL=model.openai_url)
        page.goto(server.address)
        say(page, "It broke.")
        approve(page, server)
        expect(page.locator("#log p").last).to_have_text("Your refund")

        server.process.send_signal(death)
        expect(page.get_by_role("status")).to_have_text("Reconnecting…")
        say(page, "Thanks.")
        if death == signal.SIGTERM:
            until(lambda: "Waiting for application shutdown" in server.log)
        model.go_on.set()
        server.process.wait(60)
        server.start(OPENAI_BASE_URL=model.openai_url)

        # A drain lets the reply finish. After a kill it starts again, and says something else.
        answer = "Your refund is sent." if death == signal.SIGTERM else "It is refunded."
        transcript = ["It broke.", "One moment.", "refund: done", answer, "Thanks.", "You are welcome."]
        expect(page.locator("main p:not(.hint)")).to_have_text(transcript)
        page.reload()
        expect(page.locator("main p:not(.hint)")).to_have_text(transcript)
        assert [request.turn for request in model.requests] == ([0, 1, 2] if death == signal.SIGTERM else [0, 1, 1, 2])
    assert server.refunds == [250]


def test_on_the_scripted_model_a_kill_inside_the_refund_sends_it_once(page, server):
    server.start(SUPPORT_KILL_AFTER="refund")
    page.goto(server.address)
    say(page, "Order a-1001 arrived <b>broken</b>.")
    approve(page, server)
    assert server.process.wait(60) == -signal.SIGKILL
    server.start()
    expect(page.locator("#log p")).to_have_text(
        [
            "Order a-1001 arrived <b>broken</b>.",
            "I am sorry to hear that. Let me look the order up.",
            "look_up_order: done",
            "That is the espresso machine. I will ask a colleague to approve a refund of $250.",
            "refund: done",
            "Your refund is on its way. It should reach you within five working days.",
        ]
    )
    page.screenshot(path=server.folder / "chat.png")
    assert server.refunds == [250]
    with Journal(server.url) as journal:
        journal.cancel(journal.runs()[0].id)
    expect(page.get_by_role("status")).to_have_text("This chat was closed")
