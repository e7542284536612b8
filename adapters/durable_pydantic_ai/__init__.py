"""Makes Pydantic AI's agents durable."""

import durable_pydantic_ai._private  # noqa: F401

# isort: split
from durable_pydantic_ai import _hooks
from durable_pydantic_ai._capability import DurableCapability

__all__ = ["DurableCapability"]

_hooks.install()
