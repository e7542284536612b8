"""Makes Pydantic AI's agents durable."""

from importlib.util import find_spec

from durable.tools import missing_extra

if find_spec("pydantic_ai") is None:
    raise ModuleNotFoundError(missing_extra("durable_pydantic_ai", "pydantic-ai"), name="pydantic_ai")

import durable_pydantic_ai._private  # noqa: F401

# isort: split
from durable_pydantic_ai import _hooks
from durable_pydantic_ai._capability import DurableCapability

__all__ = ["DurableCapability"]

_hooks.install()
