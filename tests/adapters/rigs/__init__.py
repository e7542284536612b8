"""What the contract's suite needs of each adapter. To add one, write a module here and give it a row in `RIGS`.

A rig has one function, `ask(url, way, functions, prompt, *, bare=False, **options)`. It builds a new agent whose model
is at `url` and whose tools are those plain functions, asks it once, and returns its answer as text. The agent runs
tools in parallel and has the framework's own retries on, so that the suite meets them. `options` are `tools`,
`effects`, `on_drift` and `limit`, and with `bare` there is no adapter.
"""

from typing import NamedTuple


class Rig(NamedTuple):
    needs: tuple[str, ...]
    """Without these packages its tests are skipped."""
    ways: tuple[str, ...]
    """Ways to call the agent: a sync one, an async one, and any others that every run should try."""
    long_ways: tuple[str, ...] = ()
    is_released: bool = False
    """The release that wrote format 1 had this adapter."""


RIGS = {
    "langchain": Rig(
        ("langchain", "langchain_openai"),
        ("invoke", "ainvoke"),
        ("stream", "astream", "astream_events"),
        is_released=True,
    ),
    "langgraph": Rig(("langchain", "langchain_openai"), ("invoke", "ainvoke"), ("stream", "astream", "astream_events")),
    "openai_agents": Rig(
        ("agents",),
        ("responses run_sync", "chat run", "responses run_streamed"),
        ("chat run_sync", "responses run", "chat run_streamed"),
    ),
    "praisonai": Rig(
        ("praisonaiagents", "litellm"),
        ("openai chat", "openai achat", "litellm stream"),
        ("litellm achat", "openai stream", "litellm chat"),
        is_released=True,
    ),
    "pydantic_ai": Rig(
        ("pydantic_ai", "openai"),
        ("run_sync", "run", "run_stream"),
        ("run_stream_sync", "run_stream_events", "iter"),
    ),
}
