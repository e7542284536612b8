"""An adapter refuses to load beside a release of its framework that lacks a part it leans on."""

import sys
from importlib import import_module

import pytest


@pytest.mark.parametrize(
    ("adapter", "module", "path"),
    [
        ("durable_openai_agents", "agents", "Handoff._agent_ref"),
        ("durable_openai_agents", "agents", "FunctionTool._agent_instance"),
        ("durable_openai_agents", "agents", "Model._reports_dispatch"),
        ("durable_openai_agents", "agents.run", "set_default_agent_runner"),
        ("durable_pydantic_ai", "pydantic_ai.models", "StreamedResponse._event_iterator"),
    ],
)
def test_a_missing_part_fails_the_import_and_names_a_version_that_works(monkeypatch, adapter, module, path):
    pytest.importorskip(module)
    import_module(adapter)
    monkeypatch.delattr(f"{module}.{path}")
    for loaded in (adapter, f"{adapter}._private"):
        monkeypatch.delitem(sys.modules, loaded)
    with pytest.raises(ImportError, match=f"{adapter} needs {module}.{path}, .* works: pip install"):
        import_module(adapter)
