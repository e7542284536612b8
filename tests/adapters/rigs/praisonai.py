"""An `Agent` under `durable_agent`. A way is a path to the model and a method."""

from tests.adapters.praisonai_adapter.agents import MODES, make_agent

# isort: split
from durable_praisonai import durable_agent
from praisonaiagents.config.feature_configs import ToolConfig
from praisonaiagents.tools.retry import RetryPolicy


def ask(url, way, functions, prompt, *, bare=False, **options):
    path, mode = way.split()
    agent = make_agent(path, url, functions, tool_config=ToolConfig(retry_policy=RetryPolicy(initial_delay_ms=1)))
    return MODES[mode](agent if bare else durable_agent(agent, raise_errors=True, **options), prompt)
