"""A scripted model on loopback that plays the manager, the judge and each agent, so that no key is needed."""

import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


def start() -> None:
    """Call this before importing PraisonAI, whose LiteLLM would otherwise fetch a price list."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/v1"
    os.environ.update(OPENAI_BASE_URL=url, OPENAI_API_BASE=url, OPENAI_API_KEY="none", MODEL="openai/scripted")
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", DO_NOT_TRACK="true", NO_PROXY="127.0.0.1")


def reply(request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Who is asking, and the answer."""
    last = request["messages"][-1]
    text, tools = str(last["content"]), [tool["function"]["name"] for tool in request.get("tools", ())]
    if waiting := re.search(r"'task_id': (\d+),[^}]*'status': 'not started', 'agent': '(\w+)'", text):
        order = {"task_id": int(waiting[1]), "agent_name": waiting[2], "action": "execute"}
        return "manager", {"content": json.dumps(order)}
    if "validator" in text:
        return "judge", {"content": "PASS"}
    if not tools:
        return "manager", {"content": "Check the order, and then settle it."}
    who, has_result = "clerk" if "look_up" in tools else "payer", last["role"] == "tool"
    if has_result:
        return who, {"content": "A-7 cost $250 and never arrived." if who == "clerk" else "Your $250 is on its way."}
    arguments = {"order_id": "A-7"} if who == "clerk" else {"order_id": "A-7", "amount": 250}
    function = {"name": tools[0], "arguments": json.dumps(arguments)}
    return who, {"content": None, "tool_calls": [{"id": "call_1", "type": "function", "function": function}]}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        who, message = reply(request)
        print(f"[the model answers the {who}]")
        streams = request.get("stream")
        finish = "tool_calls" if "tool_calls" in message else "stop"
        choice = {
            "index": 0,
            "finish_reason": finish,
            "delta" if streams else "message": {"role": "assistant"} | message,
        }
        body = json.dumps({"id": "reply", "created": 1, "model": "scripted", "choices": [choice]})
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if streams else "application/json")
        self.end_headers()
        self.wfile.write((f"data: {body}\n\ndata: [DONE]\n\n" if streams else body).encode())

    def log_message(self, *args: object) -> None:
        pass
