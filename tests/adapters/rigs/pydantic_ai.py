"""An `Agent` with `DurableCapability`."""

from pydantic_ai import ModelRetry, Tool
from pydantic_ai.capabilities import AbstractCapability

from durable import current
from tests.adapters.pydantic_ai_adapter import agents


class TellingTheModel(AbstractCapability):
    async def on_tool_execute_error(self, ctx, *, call, tool_def, args, error):
        raise ModelRetry(str(error)) from error


def ask(url, way, functions, prompt, **options):
    if (where := current()) and where.step_id:
        way = "run"  # Pydantic AI refuses `run_sync` inside a tool.
    tools = [Tool(function, description="A tool.") for function in functions]
    return agents.ask(agents.agent_on(url, tools, beside=[TellingTheModel()], retries=3, **options), way, prompt)
