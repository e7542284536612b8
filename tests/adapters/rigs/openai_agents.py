"""An `Agent` of the OpenAI Agents SDK under `durable_agent`. A way is an API and a method of `Runner`."""

from tests.adapters.openai_agents_adapter import agents

# isort: split
from agents import ModelRetrySettings, ModelSettings, function_tool, retry_policies
from durable_openai_agents import durable_agent


def ask(url, way, functions, prompt, *, bare=False, **options):
    api, mode = way.split()
    retry = ModelRetrySettings(max_retries=1, policy=retry_policies.provider_suggested())
    tools = [function_tool(function) for function in functions]
    agent = agents.agent_on(url, api, tools=tools, model_settings=ModelSettings(retry=retry))
    return agents.ask(agent if bare else durable_agent(agent, **options), mode, prompt).final_output
