import socket
import threading
from contextlib import suppress
from http.client import HTTPConnection

import uvicorn

from durable import ApprovalPending, Journal, approval_gate
from durable.web import create_app

journal = Journal("sqlite:///journal.db")
with suppress(ApprovalPending), journal.run("ticket"):
    approval_gate(summary="Refund order {order}")(lambda order: None)(7)

listener = socket.create_server(("127.0.0.1", 0))
server = uvicorn.Server(uvicorn.Config(create_app(journal, decider=lambda request: "ann")))
threading.Thread(target=server.run, args=([listener],), daemon=True).start()
browser = HTTPConnection(*listener.getsockname(), timeout=60)
browser.request("GET", "/")
assert "Refund order 7" in browser.getresponse().read().decode()
