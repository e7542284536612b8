"""The controls of an approval's forms: one for each argument, chosen from its schema, and what is typed into it.

A control that is left as it was changes nothing. So only what a person typed is ever converted, and a value that no
control could hold exactly gets a box of JSON. The journal checks the result against the schema.
"""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal
from urllib.parse import quote, unquote

from durable._declare.schemas import NOTHING, Schema
from durable._errors import UsageError
from durable._format.durations import seconds
from durable._journal.views import Approval
from durable._operator import unseen
from durable._operator.typed_json import from_json
from durable.web import _text

Kind = Literal["choice", "number", "decimal", "date", "text", "lines", "json"]

_MOST_FIELDS = 50
_LARGEST = 5000
_NUMBER = re.compile(r"[+-]?([0-9]{1,100}\.?[0-9]{0,100}|\.[0-9]{1,100})(e[+-]?[0-9]{1,2})?", re.IGNORECASE)
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string"}
_EXTENSIONS = ("1 hour", "8 hours", "1 day", "3 days", "7 days", "14 days", "30 days", "90 days")


@dataclass(frozen=True, kw_only=True)
class Field:
    name: str
    kind: Kind
    text: str = ""
    """What the control holds at first."""
    hint: str = ""
    choices: dict[str, str] = field(default_factory=dict)
    """The label of each choice, by its JSON."""
    may_be_unset: bool = False

    @property
    def key(self) -> str:
        return quote(self.name)

    def value_of(self, typed: str) -> Any:
        if self.kind == "text":
            return typed
        if self.kind == "lines":
            return [line.strip() for line in typed.split("\n") if line.strip()]
        if not typed:
            raise UsageError(f"{self.name!r} is empty. Give it a value, or put back {self.text:.80}.")
        if self.kind in ("number", "decimal"):
            return self._number(unicodedata.normalize("NFKC", typed).replace("\N{MINUS SIGN}", "-"))
        if self.kind == "date":
            return typed
        return from_json(typed, f"{self.name!r} is not valid JSON", 'Text needs double quotes, "like this".')

    def _number(self, typed: str) -> int | float | str:
        if not _NUMBER.fullmatch(typed):
            raise UsageError(
                f"{self.name!r} takes a number, and {typed!r:.80} is not one. Write it in digits, as in 1250 or 12.5, "
                "with no comma, space or currency sign."
            )
        if self.kind == "decimal":
            return typed
        return int(typed) if typed.lstrip("+-").isdecimal() else float(typed)


def of(approval: Approval) -> list[Field]:
    values = approval.arguments | approval.amended
    amendable = [(name, schema) for name, schema in approval.amendable.items() if schema != NOTHING]
    return [_field(name, values[name], schema) for name, schema in amendable[:_MOST_FIELDS]]


def changes(approval: Approval, form: Mapping[str, str]) -> dict[str, Any]:
    """The new value of each argument whose control was changed."""
    fields, found = {each.name: each for each in of(approval)}, dict[str, Any]()
    for control, text in sorted(form.items()):  # So `unset.` comes last, and wins.
        verb, _, key = control.partition(".")
        if verb not in ("set", "unset"):
            continue
        if (edited := fields.get(unquote(key))) is None:
            raise UsageError(f"There is no argument {unquote(key)!r:.80} that may be amended here.")
        if verb == "unset":
            found[edited.name] = None
        elif text.strip() != edited.text.strip():
            found[edited.name] = edited.value_of(text.strip())
    shown = approval.arguments | approval.amended
    return {name: value for name, value in found.items() if not _is_same(value, shown[name])}


def extensions(approval: Approval, now: datetime) -> list[str]:
    """The lengths of time that would put off its expiry by enough to be worth offering."""
    if approval.expires_at is None:
        return []
    left = (approval.expires_at - now).total_seconds()
    return [each for each in _EXTENSIONS if seconds(each) > left * 1.1]


def _field(name: str, value: Any, schema: Schema | None) -> Field:
    from durable._declare import schema_checks  # Its library is slow to import.

    root = schema or {"type": _TYPES.get(type(value))}
    options = [schema_checks.resolved(each, root) for each in root.get("anyOf", [root])]
    takes_null = any(each.get("type") == "null" for each in options)
    options = [each for each in options if each.get("type") != "null"]
    if choices := _choices(options, takes_null):
        # A member of an enum is shown by its name, which may be the value of another.
        members = {member: stored for each in options for member, stored in each.get("members", {}).items()}
        chosen = json.dumps(members.get(value, value) if isinstance(value, str) else value)
        chosen = chosen if chosen in choices else ""
        return Field(name=name, kind="choice", text=chosen, choices=choices if chosen else {"": "Unchanged"} | choices)
    kind = _kind(options, value)
    words = schema_checks.in_words({"anyOf": options}, root)
    hint = {"date": "", "lines": "one to a line", "json": "JSON" if words == "JSON" else f"{words}, as JSON"}.get(
        kind, words
    )
    if _text.excerpt(value, _LARGEST, _LARGEST).cut:
        return Field(name=name, kind=kind, hint="too large to edit in place, so leave it empty to keep it")
    may_be_unset = takes_null and value is not None and kind != "json"
    return Field(name=name, kind=kind, text=_as_typed(value, kind), hint=hint, may_be_unset=may_be_unset)


def _choices(options: list[Schema], takes_null: bool) -> dict[str, str]:
    choices: dict[str, str] = {}
    for option in options:
        if "members" in option:
            for name, value in option["members"].items():
                choices.setdefault(json.dumps(value), name)
        elif option.get("type") == "boolean" and "const" not in option and "enum" not in option:
            choices |= {"true": "Yes", "false": "No"}
        elif "enum" in option or "const" in option:
            values = option.get("enum") or [option["const"]]
            choices |= {json.dumps(each): each if isinstance(each, str) else json.dumps(each) for each in values}
        else:
            return {}
    return choices | {"null": "No value"} if choices and takes_null else choices


def _kind(options: list[Schema], value: Any) -> Kind:
    types, only = {str(each.get("type")) for each in options}, options[0] if len(options) == 1 else {}
    if only.get("format") == "decimal" and _NUMBER.fullmatch(str(value or 0)):
        return "decimal"
    if types and types <= {"integer", "number"} and _NUMBER.fullmatch(str(value or 0)):
        return "number"
    if only.get("format") == "date" and (value is None or re.fullmatch(r"\d{4}-\d\d-\d\d", str(value))):
        return "date"
    if types == {"string"} and (value is None or _is_plain_text(value)):
        return "text"
    holds_text = only.get("type") == "array" and only.get("items") == {"type": "string"}
    if holds_text and isinstance(value, list) and all(map(_is_one_line, value)):
        return "lines"
    return "json"


def _is_plain_text(value: Any) -> bool:
    return isinstance(value, str) and not unseen.is_in(value[:_LARGEST].replace("\n", " "))


def _is_one_line(value: Any) -> bool:
    return _is_plain_text(value) and bool(value) and "\n" not in value and value == value.strip()


def _as_typed(value: Any, kind: Kind) -> str:
    if kind == "json":
        return _text.editable(value)
    if value is None:
        return ""
    return "\n".join(value) if kind == "lines" else str(value)


def _is_same(one: Any, other: Any) -> bool:
    """250 is the same as 250.0, and 1 is not the same as true."""
    if {type(one), type(other)} <= {int, float}:
        return bool(one == other)
    return json.dumps(one) == json.dumps(other)
