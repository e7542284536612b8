"""The scripted model, with OpenAI's Responses API too."""

from typing import ClassVar

from tests.support.model_server import ModelServer


class ResponsesServer(ModelServer):
    routes: ClassVar = ModelServer.routes | {"/responses": "responses"}

    def responses(self, request, reply):
        items, events = [], []
        if reply.text:
            part = {"type": "output_text", "text": reply.text, "annotations": []}
            items.append({"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [part]})
            where = {"item_id": "m", "output_index": 0, "content_index": 0}
            events += [{"type": "response.output_text.delta", "delta": word} | where for word in reply.words]
        for place, call_id, call in request.numbered(reply):
            named = {"id": f"fc_{place}", "call_id": call_id, "name": call.name, "arguments": call.text}
            items.append({"type": "function_call", "status": "completed"} | named)
            events.append({"type": "response.output_item.done", "output_index": place, "item": items[-1]})
        usage = {"input_tokens": reply.usage[0], "output_tokens": reply.usage[1], "total_tokens": sum(reply.usage)}
        head = {"id": f"resp_{request.mark}", "object": "response", "created_at": 1, "model": request.body["model"]}
        whole = head | {"status": "completed", "output": items, "usage": usage}
        return whole, [*events, {"type": "response.completed", "response": whole}]


def results(request):
    """What the tools have answered so far, in either API."""
    return request.results or [item["output"] for item in request.body.get("input", ()) if "output" in item]
