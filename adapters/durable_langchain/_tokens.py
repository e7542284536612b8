"""The tokens of a model that streams to callbacks, as under `stream_mode="messages"`, go to the run's followers too."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from durable import current
from durable.tools import previewer


class _Tokens(BaseCallbackHandler):
    """It does not make a model stream, so the request stays as it was."""

    run_inline = True

    def __init__(self) -> None:
        self._preview = previewer()

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        """Without this, LangChain would turn the whole conversation into text for `on_llm_start`."""

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        self._preview(str(token if chunk is None else chunk.text))


_HANDLER: ContextVar[_Tokens | None] = ContextVar("durable_langchain_tokens", default=None)
register_configure_hook(_HANDLER, inheritable=False)


@contextmanager
def previewing_tokens() -> Iterator[None]:
    """Around a model's call, inside its step."""
    token = _HANDLER.set(_Tokens() if current() else None)
    try:
        yield
    finally:
        _HANDLER.reset(token)
