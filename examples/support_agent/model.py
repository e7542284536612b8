"""The model: the server that OPENAI_BASE_URL names, or else a scripted one on loopback."""

import inspect
import json
import os
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from typing import Any

from openai import DefaultHttpxClient, OpenAI


@contextmanager
def connect() -> Iterator[OpenAI]:
    """The client does not retry by itself, so the journal counts every try."""
    if url := os.environ.get("OPENAI_BASE_URL"):
        with OpenAI(base_url=url, api_key=os.environ.get("OPENAI_API_KEY") or "none", max_retries=0) as client:
            yield client
    else:
        direct = DefaultHttpxClient(trust_env=False)  # A proxy could not reach this machine's loopback.
        with ScriptedModel() as server, OpenAI(base_url=server.url, api_key="none", http_client=direct) as client:
            yield client


def schema_of(tool: Callable[..., object]) -> dict[str, Any]:
    """A decorated function keeps its name, docstring and signature, so its schema is made as any other's."""
    types = {str: "string", int: "integer"}
    fields = {name: {"type": types[each.annotation]} for name, each in inspect.signature(tool).parameters.items()}
    parameters = {"type": "object", "properties": fields, "required": list(fields)}
    return {
        "type": "function",
        "function": {"name": tool.__name__, "description": tool.__doc__, "parameters": parameters},
    }


class ScriptedModel(TCPServer):
    """An OpenAI-compatible server at `url`, for the length of a `with`. It counts its `replies`."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/v1"
        self.replies = 0

    def __enter__(self) -> "ScriptedModel":
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedModel

    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers["Content-Length"]))
        message = _next_message(json.loads(request)["messages"])
        read, written = len(request) // 4, len(json.dumps(message)) // 4
        finish = "tool_calls" if "tool_calls" in message else "stop"
        reply = {
            "id": f"chatcmpl-{secrets.token_hex(8)}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": "scripted",
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
        }
        self.server.replies += 1
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def _next_message(messages: list[dict[str, Any]]) -> dict[str, Any]:
    named = re.search(r"[A-Z]-\d+", messages[1]["content"])
    results = [json.loads(message["content"]) for message in messages if message["role"] == "tool"]
    if not named or (results and "error" in results[0]):
        return {"role": "assistant", "content": "I could not find that order."}
    if not results:
        return _calling("look_up_order", order_id=named[0])
    order = results[0]
    if len(results) == 1:
        return _calling("refund", order_id=named[0], amount=order["total"])
    outcome = f"{'refunded' if isinstance(results[1], str) else 'could not refund'} the {order['item']}"
    if len(results) == 2:
        return _calling("send_email", to=order["email"], text=f"We {outcome}. We are sorry for the trouble.")
    return {"role": "assistant", "content": f"I {outcome} and emailed the customer."}


def _calling(tool: str, **arguments: object) -> dict[str, Any]:
    function = {"name": tool, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{secrets.token_hex(8)}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}
