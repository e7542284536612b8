"""Structured output is parsed again on each replay. A default such as a fresh id must come out as it first did."""

from __future__ import annotations

from typing import Any

from agents import AgentOutputSchema, AgentOutputSchemaBase

from durable.tools import allow_schema, first_value, has_fresh_defaults


def recorded(output_type: Any) -> Any:
    schema: Any
    if type(output_type) is AgentOutputSchema:
        schema, is_strict = output_type.output_type, output_type.is_strict_json_schema()
    elif output_type is None or isinstance(output_type, AgentOutputSchemaBase):
        return output_type
    else:
        schema, is_strict = output_type, True
    allow_schema(schema)
    return _AsFirstParsed(schema, is_strict) if has_fresh_defaults(schema) else output_type


class _AsFirstParsed(AgentOutputSchema):
    def validate_json(self, json_str: str) -> Any:
        return first_value("structured output", [self.name(), json_str], super().validate_json(json_str))
