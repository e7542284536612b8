"""The outside world, over HTTP on loopback: a scripted model, and a ledger of effects that ignores the journal."""

import json
import os
import threading
from collections import Counter
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


def post(path: str, body: Any) -> Any:
    """A worker's request to the provider."""
    with closing(HTTPConnection("127.0.0.1", int(os.environ["FLEET_PROVIDER_PORT"]), timeout=120)) as connection:
        connection.request("POST", path, json.dumps(body))
        return json.load(connection.getresponse())


class Provider(ThreadingHTTPServer):
    """It takes no idempotency key, so a request that is sent twice is counted twice."""

    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.effects: Counter[str] = Counter()
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def answer(self, path: str, body: Any) -> Any:
        if path == "/model":
            return _next_turn(body)
        with self._lock:
            if path == "/do":
                self.effects[body] += 1
            return self.effects[body] > 0

    def close(self) -> None:
        self.shutdown()
        self.server_close()


def _next_turn(messages: list[dict[str, Any]]) -> dict[str, Any]:
    ticket = messages[0]["ticket"]
    if len(messages) == 1:
        return {"tool": "refund", "arguments": {"order": ticket, "amount": 250 if ticket % 2 else 20}}
    if len(messages) == 3:
        return {"tool": "email", "arguments": {"ticket": ticket, "text": messages[-1]["result"]}}
    return {"answer": messages[2]["result"]}


class _Handler(BaseHTTPRequestHandler):
    server: Provider

    def do_POST(self) -> None:
        with suppress(ConnectionError, json.JSONDecodeError):  # Its worker was killed.
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            answer = json.dumps(self.server.answer(self.path, body)).encode()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(answer)

    def log_message(self, format: str, *args: Any) -> None:
        pass
