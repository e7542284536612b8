"""A scripted model behind real HTTP on loopback, for the OpenAI and Anthropic clients.

    with ModelServer(turns(calls(ToolCall("look_up", {"order": "7"})), "Done.")) as server:
        OpenAI(base_url=server.openai_url, api_key="test") ...

For another API, subclass `ModelServer` and add its path to `routes`, with a method like `chat_completions`.
"""

import json
import re
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar


@dataclass
class ToolCall:
    name: str
    arguments: dict | str = field(default_factory=dict)
    """Text is sent as it is, so it can be malformed."""
    id: str | None = "auto"
    """`"auto"` is made from the turn and the position. `None` leaves the id out."""

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Reply:
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    status: int = 200
    """Any other makes `text` the message of an error."""
    cut_after: int | None = None
    """Drop the connection after this many events of a stream, or in the middle of a whole reply."""
    usage: tuple[int, int] = (11, 7)
    headers: tuple[tuple[str, object], ...] = (("retry-after-ms", 1),)
    before_event: Callable = lambda event: None
    """Called before each event of a stream is sent, which it can hold up."""

    @property
    def words(self):
        return re.findall(r"\S+\s*|\s+", self.text)


@dataclass
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def messages(self):
        """Those of a request to the Responses API are given as Chat Completions has them."""
        return _as_messages(self.body["input"]) if "input" in self.body else self.body.get("messages", [])

    @property
    def turn(self):
        """How many times the model has spoken in this conversation."""
        return sum(message["role"] == "assistant" for message in self.messages)

    @property
    def results(self):
        """What the tools have answered so far."""
        parts = [
            part
            for message in self.messages
            for part in (message, *(message["content"] if isinstance(message.get("content"), list) else ()))
        ]
        return [part["content"] for part in parts if part.get("role") == "tool" or part.get("type") == "tool_result"]

    @property
    def mark(self):
        """Tells this reply's id from those of other requests, and is the same if the request is sent again."""
        return f"{zlib.crc32(json.dumps(self.body, sort_keys=True).encode()):08x}"

    def numbered(self, reply):
        """Each call of the reply with its position and its id."""
        return [
            (place, f"call_{self.turn}_{place}" if call.id == "auto" else call.id, call)
            for place, call in enumerate(reply.calls)
        ]


def calls(*asked):
    return Reply(calls=asked)


def turns(*replies):
    """A script with a reply for each turn: a `Reply`, text, or a function of the request. The last one repeats."""

    def script(request):
        reply = replies[min(request.turn, len(replies) - 1)]
        return reply(request) if callable(reply) else reply

    return script


class ModelServer:
    """`script` takes a `Request` and gives a `Reply` or text, and can be replaced. `requests` lists what arrived."""

    routes: ClassVar = {
        "/chat/completions": "chat_completions",
        "/responses": "responses",
        "/messages": "anthropic_messages",
    }

    def __init__(self, script=lambda request: "Hello."):
        self.script = script
        self.requests = []
        self._http = _Http(("127.0.0.1", 0), _Handler)
        self._http.model = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self.openai_url = f"{self.url}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    @property
    def bodies(self):
        return [request.body for request in self.requests]

    def chat_completions(self, request, reply):
        """The whole reply, and the same as events: each a dict or text, under its `type` if it has one."""
        head = {"id": f"chatcmpl-{request.mark}", "created": 1, "model": request.body["model"]}
        finish = "tool_calls" if reply.calls else "stop"
        usage = dict(zip(("prompt_tokens", "completion_tokens"), reply.usage, strict=True))
        usage["total_tokens"] = sum(reply.usage)
        message = {"role": "assistant", "content": reply.text or None}
        deltas = [{"role": "assistant", "content": ""}, *({"content": word} for word in reply.words)]
        for place, call_id, call in request.numbered(reply):
            start = {"type": "function"} | ({} if call_id is None else {"id": call_id})
            whole = start | {"function": {"name": call.name, "arguments": call.text}}
            message.setdefault("tool_calls", []).append(whole)
            parts = [start | {"function": {"name": call.name, "arguments": ""}}]
            parts += [{"function": {"arguments": half}} for half in _halves(call.text)]
            deltas += [{"tool_calls": [{"index": place} | part]} for part in parts]
        chunk = head | {"object": "chat.completion.chunk"}
        events = [chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
        events.append(chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
        if (request.body.get("stream_options") or {}).get("include_usage"):
            events.append(chunk | {"choices": [], "usage": usage})
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        return head | {"object": "chat.completion", "choices": choices, "usage": usage}, [*events, "[DONE]"]

    def responses(self, request, reply):
        items, events = [], []

        def add(item, blank, inner):
            where = {"output_index": len(items)}
            events.append(
                {"type": "response.output_item.added", "item": item | blank | {"status": "in_progress"}} | where
            )
            events.extend(event | where | {"item_id": item["id"]} for event in inner)
            events.append({"type": "response.output_item.done", "item": item} | where)
            items.append(item)

        if reply.text:
            part = {"type": "output_text", "text": reply.text, "annotations": []}
            message = {"type": "message", "id": f"msg_{request.mark}", "role": "assistant", "content": [part]}
            delta = {"type": "response.output_text.delta", "content_index": 0, "logprobs": []}
            add(message | {"status": "completed"}, {"content": []}, [delta | {"delta": word} for word in reply.words])
        for place, call_id, call in request.numbered(reply):
            named = {"id": f"fc_{request.mark}_{place}", "call_id": call_id, "name": call.name, "arguments": call.text}
            deltas = [{"type": "response.function_call_arguments.delta", "delta": half} for half in _halves(call.text)]
            add({"type": "function_call", "status": "completed"} | named, {"arguments": ""}, deltas)
        usage = {"input_tokens": reply.usage[0], "output_tokens": reply.usage[1], "total_tokens": sum(reply.usage)}
        head = {"id": f"resp_{request.mark}", "object": "response", "created_at": 1, "model": request.body["model"]}
        whole = head | {"status": "completed", "output": items, "usage": usage}
        opening = {"type": "response.created", "response": head | {"status": "in_progress", "output": []}}
        events = [opening, *events, {"type": "response.completed", "response": whole}]
        return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]

    def anthropic_messages(self, request, reply):
        head = {"id": f"msg_{request.mark}", "type": "message", "role": "assistant", "model": request.body["model"]}
        ending = {"stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None}
        usage = dict(zip(("input_tokens", "output_tokens"), reply.usage, strict=True))
        blocks = []
        if reply.text:
            deltas = [{"type": "text_delta", "text": word} for word in reply.words]
            blocks.append(({"type": "text", "text": reply.text}, {"text": ""}, deltas))
        for _, call_id, call in request.numbered(reply):
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(call.text)]
            block = {"type": "tool_use", "id": call_id, "name": call.name, "input": call.arguments}
            blocks.append((block, {"input": {}}, deltas))
        opening = head | dict.fromkeys(ending) | {"content": [], "usage": usage | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": opening}]
        for index, (block, blank, deltas) in enumerate(blocks):
            events.append({"type": "content_block_start", "index": index, "content_block": block | blank})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        events.append({"type": "message_delta", "delta": ending, "usage": {"output_tokens": reply.usage[1]}})
        whole = head | ending | {"content": [block for block, *_ in blocks], "usage": usage}
        return whole, [*events, {"type": "message_stop"}]


def _as_messages(items):
    messages = []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        if item.get("type") == "function_call_output":
            messages.append({"role": "tool", "content": item["output"]})
        elif item.get("type") != "function_call":
            messages.append({"role": None} | item)
        elif not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": None})
    return messages


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


class _Http(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # Clients are killed on purpose.
            super().handle()

    def log_message(self, *_):
        pass

    def do_POST(self):
        model, length = self.server.model, int(self.headers["Content-Length"])
        if len(data := self.rfile.read(length)) < length:
            raise ConnectionError
        request = Request(self.path, {name.lower(): value for name, value in self.headers.items()}, json.loads(data))
        model.requests.append(request)
        route = model.routes.get(self.path.partition("?")[0].removeprefix("/v1"))
        reply = model.script(request) if route else Reply(f"There is no {self.path}.", status=404)
        reply = Reply(reply) if isinstance(reply, str) else reply
        self.close_connection = reply.cut_after is not None
        if reply.status != 200:
            kind = "rate_limit_error" if reply.status == 429 else "api_error"
            return self._whole(reply, {"type": "error", "error": {"type": kind, "message": reply.text}})
        whole, events = getattr(model, route)(request, reply)
        return self._stream(reply, events) if request.body.get("stream") else self._whole(reply, whole)

    def _head(self, reply, headers):
        self.send_response(reply.status)
        for name, value in [*headers.items(), ("x-request-id", "req_1"), ("request-id", "req_1"), *reply.headers]:
            self.send_header(name, str(value))
        self.end_headers()

    def _whole(self, reply, body):
        data = json.dumps(body).encode()
        self._head(reply, {"Content-Type": "application/json", "Content-Length": len(data)})
        self.wfile.write(data if reply.cut_after is None else _halves(data)[0])

    def _stream(self, reply, events):
        self._head(reply, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for event in events[: reply.cut_after]:
            reply.before_event(event)
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            data = f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if reply.cut_after is None:
            self.wfile.write(b"0\r\n\r\n")
