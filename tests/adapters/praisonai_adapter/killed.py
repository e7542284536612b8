"""An agent, a team or a flow in a process that is killed at each boundary that it reaches for the first time.

Run as a program, this imports the frameworks once and forks a child for each line of JSON that it reads.
"""

import gc
import itertools
import json
import os
import signal
import socket
import ssl
import sys
import threading
import traceback
from pathlib import Path

import durable
from durable._stores.mongo import MongoStore
from durable._stores.sqlite import SqliteStore
from tests.adapters.praisonai_adapter import offline, shapes
from tests.adapters.praisonai_adapter.agents import MODELS, MODES, make_agent
from tests.support.model_server import ModelServer, ToolCall, calls

# isort: split
from durable_praisonai import durable_agent

PROMPT = "Order A1 arrived broken. Look it up, email ann@example.com, and refund 250."
OUTCOMES = ("returned", "done")
refused = []


def did(what):
    with open("did.log", "a") as log:
        log.write(json.dumps(what) + "\n")


def look_up(order: str) -> dict:
    """Look an order up."""
    return {"order": order, "total": 250}


def send_email(to: str) -> str:
    """Email the customer."""
    did(f"email {to}")
    return "sent"


def refund(order: str, amount: int) -> str:
    """Refund an order."""
    did(f"refund {order} {amount}")
    return "refunded"


def die_at_new_boundaries():
    """After each record, and before each outcome too: by then the work is done, and nothing says so."""
    lock, seen = threading.RLock(), Path("boundaries.log")
    seen.touch()

    def reach(when, appends):
        """Records that share a commit share a boundary."""
        labels = set()
        for append in (each for each in appends if each.line):  # An alarm's line is empty.
            record = json.loads(append.line)
            counts = record["t"] in OUTCOMES if when == "before" else record["t"] not in ("began", "ended")
            if counts and record.get("value") != "opened":  # So that a stream is killed after a real chunk.
                labels.add(f"{when} {record['t']} {record.get('name', '')} {record.get('id', append.stream)}")
        if new := labels - set(seen.read_text().splitlines()):
            with seen.open("a") as log:
                log.write("".join(f"{label}\n" for label in new))
            os.kill(os.getpid(), signal.SIGKILL)

    def watched(write, as_list):
        def method(store, appended):
            with lock:
                reach("before", as_list(appended))
                written = write(store, appended)
                reach("after", as_list(appended))
                return written

        return method

    for store in (SqliteStore, MongoStore):
        store.append = watched(store.append, lambda append: [append])
        store.append_many = watched(store.append_many, list)
    SqliteStore.append_at_once = SqliteStore.append  # Async calls write by this, on their loop.


def attempt(path, mode, url, wrapped=True, **options):
    if not wrapped:
        return MODES[mode](make_agent(path, url, [look_up, send_email, refund], **options), PROMPT)
    gated = durable.approval_gate(durable.side_effect(key="refund:{order}")(refund))
    agent = durable_agent(make_agent(path, url, [look_up, durable.side_effect(send_email), gated], **options))
    die_at_new_boundaries()
    with durable.Journal(f"sqlite:///{os.getcwd()}/journal.db") as journal, journal.run("ticket"):
        return MODES[mode](agent, PROMPT)


def attempt_of_shape(shape, url, store, wrapped=True, killed=True):
    shapes.point_at(url)
    if not wrapped:
        whole, start = shapes.SHAPES[shape]([send_email, refund])
        return start(whole)
    whole, start = shapes.SHAPES[shape]([durable.side_effect(send_email), refund])
    durable_agent(whole, tools={"refund": [durable.approval_gate(), durable.side_effect(key="refund:{order}")]})
    if killed:
        die_at_new_boundaries()
    with durable.Journal(store) as journal, journal.run("ticket"):
        return start(whole)


def child(job):
    os.chdir(job.pop("folder"))
    try:
        ending = {"value": (attempt_of_shape if "shape" in job else attempt)(**job)}
    except durable.Suspended as error:
        ending = {"suspended": type(error).__name__}
    except BaseException:
        ending = {"crash": traceback.format_exc()}
    Path("ending.json").write_text(json.dumps({"crash": f"It tried to reach {refused}."} if refused else ending))


def warm_up():
    """The frameworks import and build much at first use, which would cost each child a second."""
    ssl.SSLContext.load_verify_locations = lambda *args, **options: None  # Nothing here speaks TLS.
    ask = calls(*(ToolCall("look_up", {"order": order}) for order in "12"))
    tool = durable.approval_gate(when=lambda: False)(look_up)
    with ModelServer(lambda request: "Done." if request.results else ask) as server:
        for path, mode in itertools.product(MODELS, ("chat", "stream", "astream")):
            with durable.Journal("memory://").run("warm"):
                MODES[mode](durable_agent(make_agent(path, server.openai_url, [tool])), "Hello.")
        server.script = shapes.script
        shapes.point_at(server.openai_url)
        for shape in ("hierarchical team", "flow with branches"):
            whole, start = shapes.SHAPES[shape]([])
            with durable.Journal("memory://").run("warm"):
                start(durable_agent(whole))
    del os.environ["OPENAI_API_BASE"]  # It would outrank the address that each job is given.
    gc.freeze()


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    socket.getaddrinfo = offline.loopback_only(refused)
    warm_up()
    for line in sys.stdin:
        if not os.fork():
            try:
                child(json.loads(line))
            finally:
                os._exit(0)
        print(os.waitstatus_to_exitcode(os.wait()[1]), file=answers, flush=True)
    os._exit(0)  # Tearing LiteLLM down takes seconds.
