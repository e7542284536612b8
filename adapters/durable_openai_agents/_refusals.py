"""What the SDK can do and a replay could not follow. Each is refused by name, with what to use in its place."""

from __future__ import annotations

from typing import Any

from agents import (
    Agent,
    CodeInterpreterTool,
    FileSearchTool,
    FunctionTool,
    HostedMCPTool,
    ImageGenerationTool,
    OpenAIConversationsSession,
    RunConfig,
    RunState,
    Tool,
    ToolSearchTool,
    WebSearchTool,
    is_openai_responses_compaction_aware_session,
)
from agents.sandbox import SandboxAgent

from durable import UsageError
from durable_openai_agents._options import Options

_PART_OF_THE_REPLY = (CodeInterpreterTool, FileSearchTool, ImageGenerationTool, WebSearchTool)
"""The provider runs these during the model's call, and they change nothing outside it."""


def require_recordable_start(input: object, config: RunConfig, given: dict[str, Any]) -> None:
    session = given.get("session")
    if isinstance(input, RunState):
        raise _refused("A RunState", "The journal resumes the run, so give Runner the first input again.")
    if config.input_queue is not None:
        raise _refused("RunConfig(input_queue=)", "Take each message with durable.wait_for_signal between two calls.")
    if given.get("conversation_id") or isinstance(session, OpenAIConversationsSession):
        raise _refused(
            "A conversation that OpenAI keeps (conversation_id= or OpenAIConversationsSession)",
            "A request that is sent again would be added to it twice. Use previous_response_id= or another session.",
        )
    if is_openai_responses_compaction_aware_session(session):
        raise _refused(f"The {type(session).__name__}", "It rewrites the history. Use the session that it wraps.")


def require_recordable_agent(agent: Agent[Any], options: Options) -> None:
    if isinstance(agent, SandboxAgent):
        raise _refused(f"The SandboxAgent {agent.name!r}", "A replay would not restore its workspace.")
    for tool in agent.tools:
        require_recordable_tool(tool, options)


def require_recordable_tool(tool: Tool, options: Options) -> None:
    if isinstance(tool, FunctionTool):
        if callable(tool.needs_approval):
            raise _refused(
                f"The function that decides whether the tool {tool.name!r} needs approval",
                f"Remove it, and pass tools={{{tool.name!r}: approval_gate(when=...)}} to durable_agent.",
            )
    elif isinstance(tool, HostedMCPTool):
        if options.effects is not False or tool.tool_config.get("require_approval") != "never":
            raise _refused(
                f"The HostedMCPTool {tool.tool_config.get('server_label')!r}",
                "Its tools run during the model's call, so a crash could repeat them. Put the server in mcp_servers=. "
                'If they are safe to repeat, set require_approval="never" and pass effects=False.',
            )
    elif not (isinstance(tool, _PART_OF_THE_REPLY) or _is_a_hosted_search(tool)):
        raise _refused(f"The {type(tool).__name__}", "Do its work in a function tool.")


def _is_a_hosted_search(tool: Tool) -> bool:
    return isinstance(tool, ToolSearchTool) and tool.execution != "client"


def _refused(what: str, advice: str) -> UsageError:
    return UsageError(f"{what} cannot be recorded. {advice}")
