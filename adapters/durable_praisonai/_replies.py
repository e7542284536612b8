"""LiteLLM's replies as plain data. Its classes carry the request's address, parameters and headers along."""

from __future__ import annotations

from importlib import import_module
from typing import Any

_REBUILT = {
    "ModelResponse": "litellm.types.utils",
    "ModelResponseStream": "litellm.types.utils",
    "ResponsesAPIResponse": "litellm.types.llms.openai",
}
_FOR_COSTS = ("response_cost", "custom_llm_provider")


def stored(reply: Any) -> Any:
    """The OpenAI SDK's own replies are recorded as they are."""
    if not (type(reply).__module__.startswith("litellm.") and hasattr(reply, "model_dump")):
        return reply
    hidden = getattr(reply, "_hidden_params", None) or {}
    costs = {name: hidden.get(name) for name in _FOR_COSTS if hidden.get(name)}
    return {"litellm": type(reply).__name__, "response": reply.model_dump(mode="json", warnings=False), **costs}


def rebuilt(reply: Any) -> Any:
    """On the first run too, so that PraisonAI sees the same on a replay."""
    if not (isinstance(reply, dict) and "litellm" in reply):
        return reply
    kind, fields = reply["litellm"], reply["response"]
    if kind not in _REBUILT:
        return fields  # An event of the Responses API, which PraisonAI reads as a dict just as well.
    made = getattr(import_module(_REBUILT[kind]), kind)(**fields)
    made._hidden_params = {name: reply[name] for name in _FOR_COSTS if name in reply}
    return made
