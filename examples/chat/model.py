"""The model: the server that OPENAI_BASE_URL names, or else a scripted one on loopback that streams word by word."""

import json
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from openai import AsyncOpenAI, DefaultAsyncHttpxClient

SECONDS_FOR_A_WORD = 0.08


def connect() -> AsyncOpenAI:
    if url := os.environ.get("OPENAI_BASE_URL"):
        return AsyncOpenAI(base_url=url, api_key=os.environ.get("OPENAI_API_KEY") or "none")
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    direct = DefaultAsyncHttpxClient(trust_env=False)  # A proxy could not reach this machine's loopback.
    return AsyncOpenAI(base_url=f"http://127.0.0.1:{server.server_port}/v1", api_key="none", http_client=direct)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        with suppress(ConnectionError):
            for delta in _deltas(messages):
                time.sleep(SECONDS_FOR_A_WORD)
                self.wfile.write(f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta}]})}\n\n".encode())
            self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, format: str, *args: object) -> None:
        pass


def _deltas(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    text, tool, arguments = _script(messages)
    yield from ({"content": word} for word in re.findall(r"\S+\s*", text))
    if tool:
        function = {"name": tool, "arguments": json.dumps(arguments)}
        yield {"tool_calls": [{"index": 0, "id": f"call_{len(messages)}", "type": "function", "function": function}]}


def _script(messages: list[dict[str, Any]]) -> tuple[str, str, dict[str, object]]:
    asked = [message["content"] for message in messages if message["role"] == "user"][-1]
    named = re.search(r"[A-Z]-\d+", asked.upper())
    if not named:
        return "I can help with an order that arrived broken. Which one is it? Its number looks like A-1001.", "", {}
    if messages[-1]["role"] == "user":
        return "I am sorry to hear that. Let me look the order up.", "look_up_order", {"order_id": named[0]}
    result = json.loads(messages[-1]["content"])
    if isinstance(result, str):
        return "Your refund is on its way. It should reach you within five working days.", "", {}
    if "error" in result:
        return "I could not refund that order. Please check its number, or write to our team.", "", {}
    text = f"That is the {result['item']}. I will ask a colleague to approve a refund of ${result['total']}."
    return text, "refund", {"order_id": named[0], "amount": result["total"]}
