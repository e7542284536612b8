"""Who may decide a gated call, as its decorator says. A part that is blank or in doubt is refused, never left out."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Any
from uuid import UUID

from durable._declare.parameters import Parameters, Values, names_in
from durable._declare.templates import Template, Text, immediate
from durable._errors import UsageError
from durable._format.records import Policy
from durable._journal import names
from durable._model.approvals import folded

_MANY = (list, tuple, set, frozenset)


@dataclass(frozen=True)
class PolicyOptions:
    approvers: int | Callable[..., int] | None = None
    role: Template | None = None
    not_by: Template | Iterable[Template] | None = None
    amend: str | Iterable[str] | None = None


class Deciders:
    def __init__(self, options: PolicyOptions, parameters: Parameters) -> None:
        self._parameters = parameters
        self.needs_name = options.approvers is not None or options.not_by is not None
        approvers, role = options.approvers, options.role
        self._counter = immediate(approvers, parameters, "approvers=") if callable(approvers) else None
        self._count = 1 if approvers is None or self._counter else self._checked_count(approvers)
        self._role = None if role is None else Text(role, parameters, "role=")
        self._not_by = [] if options.not_by is None else list(map(self._person, _each(options.not_by)))
        self._amend = None if options.amend is None else self._amendable(options.amend)
        named = {name for each in (self._counter, self._role, *self._not_by) if each for name in each.names}
        if ignored := sorted(named.union(self._amend or ()) & parameters.ignored):
            raise UsageError(
                f"The policy of the gate on {parameters.name} names {ignored[0]!r}, which ignore= leaves out, so an "
                "approval would not hold it fixed. Stacked decorators share their ignore=; take it out of that."
            )

    def policy(self, values: Values, run_id: str) -> Policy:
        held = self._held(values)
        barred = [name for text in self._not_by for name in _each(text.value(held, run_id=run_id))]
        role = self.role(values, run_id)
        return Policy(
            approvers=self._checked_count(self._counter(held, run_id=run_id)) if self._counter else self._count,
            roles=(role,) if role else (),
            not_by=tuple(sorted({self._name(name, "not_by=") for name in barred})),
            amend=self._amend,
            needs_name=self.needs_name,
        )

    def role(self, values: Values, run_id: str) -> str:
        return self._name(self._role.value(self._held(values), run_id=run_id), "role=") if self._role else ""

    def _held(self, values: Values) -> Values:
        """What an approval holds fixed. A callable that takes `**kwargs` is given nothing else."""
        return {name: value for name, value in values.items() if name not in self._parameters.ignored}

    def _checked_count(self, count: object) -> int:
        if isinstance(count, bool) or not isinstance(count, int) or count < 1:
            raise UsageError(
                f"approvers= of {self._parameters.name} must be a whole number, 1 or more, but it is {count!r:.80}. "
                "To let a call by unasked, use when=."
            )
        return int(count)

    def _name(self, found: object, where: str) -> str:
        found = found.value if isinstance(found, Enum) else found
        if not ((isinstance(found, str) and folded(found)) or type(found) in (int, UUID)):
            raise UsageError(f"{where} of {self._parameters.name} must give a name, but it gave {found!r:.80}.")
        return names.storable(str(found).strip())

    def _person(self, template: Template) -> Text:
        if isinstance(template, str) and "{" in template and "," in template:  # As one name, it would bar nobody.
            raise UsageError(
                f"not_by= of {self._parameters.name} is {template!r:.80}. Give one template for each person, as in "
                "not_by=['{requester}', '{payee}']."
            )
        return Text(template, self._parameters, "not_by=")

    def _amendable(self, amend: object) -> tuple[str, ...]:
        listed = list(names_in(amend) if isinstance(amend, str) else _each(amend))
        if not all(isinstance(name, str) for name in listed):
            raise UsageError(f"amend= of {self._parameters.name} is {amend!r:.80}. List parameters, or () for none.")
        for name in listed:
            self._parameters.require(name, "amend=")
        return tuple(sorted(listed))


def _each(given: Any) -> list[Any]:
    return list(given) if isinstance(given, _MANY) else [given]
