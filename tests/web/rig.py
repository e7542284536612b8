"""A small shop whose runs wait for people, and the console served over real HTTP."""

import socket
import threading
from contextlib import contextmanager, suppress

import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount

import durable
from durable.web import create_app

PREFIX = "/ops/the console"
AWKWARD = "../a//b?c=1&d#e \"q\" 'r' <i>%2F\n\\ 🙂/.."


class Shop:
    def __init__(self, journal):
        self.journal, self.refunds = journal, []

        @durable.approval_gate(summary="Refund {amount} for {order}", standing="order:{order}")
        @durable.side_effect(name="refund")
        def refund(order: str, amount: int, note=""):
            self.refunds.append((order, amount, note))
            return f"refunded {amount}"

        @durable.side_effect(name="email", key="{key}")
        def email(key, body):
            raise TimeoutError("no answer")

        self._refund, self._email = refund, email

    def refund(self, run_id, order="A-1", amount=250, note=""):
        """The run's result, or its approval's id while it waits."""
        try:
            with self.journal.run(run_id, agent="support"):
                try:
                    return self._refund(order, amount, note)
                except durable.ApprovalDenied as denial:
                    return f"denied: {denial.reason}"
        except durable.ApprovalPending as pending:
            return pending.approval_id

    def email(self, run_id, key="email:1"):
        with suppress(TimeoutError, durable.OutcomeUnknown), self.journal.run(run_id):
            return self._email(key, "Hello")


@contextmanager
def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=2))
        thread = threading.Thread(target=server.run, args=([listener],))
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def mounted(journal, decider=lambda request: "support", **options):
    """The address of a console that is mounted in another app."""
    with serving(Starlette(routes=[Mount(PREFIX, create_app(journal, decider=decider, **options))])) as address:
        yield address + PREFIX.replace(" ", "%20")


def start_console(world):
    """The link that `durable ui` prints, in a process that has none of the program's code."""
    child = world.python("-m", "durable", "ui")
    line = child.stdout.readline()
    assert "?token=" in line, child.stderr.read()
    return child, line.split()[-1]


def open_form(within, name):
    within.locator("summary.button", has_text=name).click()
    return within.locator("details[open] .panel")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)
