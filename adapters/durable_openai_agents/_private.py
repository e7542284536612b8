"""Every part of the SDK that the adapter leans on, and that the SDK does not promise. Importing this checks each.

One that had gone would not always raise. A turn could then go uncounted, or a tool's failure be recorded as its result.
"""

from __future__ import annotations

from functools import reduce
from importlib import import_module
from importlib.metadata import version

_WORKS_WITH = "openai-agents==0.30.*"
_NEEDED = {
    "agents": ("Handoff._agent_ref", "FunctionTool._agent_instance", "Model._reports_dispatch"),
    "agents.run": ("AgentRunner", "get_default_agent_runner", "set_default_agent_runner"),
    "agents.tool": (
        "get_function_tool_origin",
        "maybe_invoke_function_tool_failure_error_function",
        "resolve_function_tool_failure_error_function",
        "set_function_tool_failure_error_function",
    ),
}

for _module, _paths in _NEEDED.items():
    for _path in _paths:
        try:
            reduce(getattr, _path.split("."), import_module(_module))
        except AttributeError as missing:
            raise ImportError(
                f"durable_openai_agents needs {_module}.{_path}, which is not in openai-agents "
                f'{version("openai-agents")}. This version works: pip install "{_WORKS_WITH}"'
            ) from missing
