"""Makes Pydantic AI's agents durable."""

from importlib.util import find_spec

if find_spec("pydantic_ai") is None:
    raise ModuleNotFoundError(
        "durable_pydantic_ai needs Pydantic AI. Install it with: pip install 'durable-kit[pydantic-ai]'",
        name="pydantic_ai",
    )

from durable_pydantic_ai._capability import DurableCapability

__all__ = ["DurableCapability"]
