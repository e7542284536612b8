"""What the decorators on one function ask for, checked and compiled once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from durable._declare import forwarding, namesakes, returns
from durable._declare.limit import Limit, Limited
from durable._declare.parameters import Parameters
from durable._declare.policy import Deciders, PolicyOptions
from durable._declare.retry import Errors, Retry, error_classes
from durable._declare.schemas import Types
from durable._declare.templates import Callback, Template, Text, immediate
from durable._errors import UsageError
from durable._format.classes import full_module_of, module_of
from durable._format.durations import Duration, seconds
from durable._journal import names
from durable._model.calls import STEP_KINDS

_EFFECT_EXTRAS = ("run_id", "effect_key")
_RECONCILE_EXTRAS = (*_EFFECT_EXTRAS, "effect_claim")
undoable: dict[str, dict[str, Boundary]] = {}
"""Effects with an `undo`, by name and module, since a replayed step does not call the effects inside it."""
reconcilable: dict[tuple[str, str], Boundary | None] = {}
"""Likewise for `reconcile`, by name and home. `None` if there is none, or if namesakes do not share one."""


@dataclass(frozen=True)
class EffectOptions:
    key: Template | None = None
    keyed: bool = False
    reconcile: Callable[..., Any] | None = None
    not_applied: Errors = ()
    undo: Callable[..., Any] | None = None
    reconcile_undo: Callable[..., Any] | None = None


@dataclass(frozen=True)
class GateOptions:
    when: Callable[..., Any] | None
    summary: Template | None
    expires: Duration | None
    standing: Template | None
    ignore: frozenset[str]
    policy: PolicyOptions


@dataclass(frozen=True)
class Options:
    name: str | None = None
    kind: str | None = None
    retry: Retry | None = None
    limit: Limit | None = None
    on_drift: str | None = None
    ignore: frozenset[str] = field(default_factory=frozenset)
    effect: EffectOptions | None = None
    gate: GateOptions | None = None
    repeatable: bool | None = None
    """It has `@durable_step`."""

    def stacked_on(self, inner: Options, name: str) -> Options:
        merged: dict[str, Any] = {"ignore": self.ignore | inner.ignore}
        for option in ("name", "kind", "retry", "limit", "on_drift", "effect", "gate", "repeatable"):
            mine, theirs = getattr(self, option), getattr(inner, option)
            if mine is not None and theirs is not None and mine != theirs:
                raise UsageError(f"The decorators on {name} give it two different values for {option}. Keep one.")
            merged[option] = theirs if mine is None else mine
        return Options(**merged)


class Effect:
    def __init__(self, options: EffectOptions, parameters: Parameters) -> None:
        self.key = Text(options.key, parameters, "key=") if options.keyed else None  # type: ignore[arg-type]
        self.not_applied = error_classes(options.not_applied, "not_applied=")
        self.reconcile = self.undo = self.reconcile_undo = None
        if options.reconcile is not None:
            self.reconcile = Callback(options.reconcile, parameters, "reconcile=", _RECONCILE_EXTRAS)
        if options.undo is not None:
            self.undo = Callback(options.undo, parameters, "undo=", (*_EFFECT_EXTRAS, "result"))
        if options.reconcile_undo is not None:
            if options.undo is None:
                raise UsageError(f"{parameters.name} has a reconcile_undo=, but no undo= for it to be asked about.")
            self.reconcile_undo = Callback(options.reconcile_undo, parameters, "reconcile_undo=", _RECONCILE_EXTRAS)


class Gate:
    def __init__(self, options: GateOptions, parameters: Parameters) -> None:
        summary, standing = options.summary, options.standing
        self.when = None if options.when is None else immediate(options.when, parameters, "when=")
        self.summary = None if summary is None else Text(summary, parameters, "summary=", identifies=False)
        self.standing = None if standing is None else Text(standing, parameters, "standing=")
        self.lifetime = None if options.expires is None else seconds(options.expires, "expires=")
        self.deciders = Deciders(options.policy, parameters)
        if self.standing and self.deciders.needs_name:
            raise UsageError(
                f"The gate on {parameters.name} has standing= with approvers= or not_by=. A standing grant lets calls "
                "run with nobody asked, which would get round those. Keep one or the other."
            )
        # An ignored argument is not bound by the grant, so it may change between the approval and the call.
        deciding = {name for each in (self.when, self.standing) if each for name in each.needs} - options.ignore
        shown = set(self.summary.needs if self.summary else ()) - {parameters.receiver}
        if unbound := sorted((deciding | shown) & parameters.ignored):
            raise UsageError(
                f"The gate on {parameters.name} depends on {unbound[0]!r}, which ignore= leaves out, so an approval "
                "would not hold it fixed. Stacked decorators share their ignore=; take it out of that."
            )


class Boundary:
    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        self.function = function
        self.options = options
        self.name = name_of(function, options.name)
        self.guarded = bool(options.effect or options.gate)
        self.parameters = Parameters(
            function, self.name, options.ignore, is_named=bool(options.name), names_matter=self.guarded
        )
        self.effect = Effect(options.effect, self.parameters) if options.effect else None
        self.gate = Gate(options.gate, self.parameters) if options.gate else None
        self.retry = options.retry
        self.limit = None if options.limit is None else Limited(options.limit, self.parameters)
        self.module = "" if options.name else module_of(function)
        """A standing grant is bound to this too, unless the name was chosen."""
        if self.module and self.gate and self.gate.standing:
            self.module = full_module_of(function)
        self.home = namesakes.home_of(function) if self.effect and not options.name else ""
        """The module that its claims name, to tell it from a namesake."""
        self.kind = "effect" if self.effect else options.kind or ("tool" if self.gate else "step")
        self.is_async, self.streams = forwarding.nature(function)
        self.drifts = options.on_drift == "replay"
        self.announces = bool(self.kind == "tool" or self.guarded or self.retry or self.streams)
        """Its start is recorded before it runs."""
        self._check()
        if self.effect and self.effect.undo:
            undoable.setdefault(self.name, {})[module_of(function)] = self
        if options.effect:
            self._note_reconcile(options.effect.reconcile)

    @cached_property
    def return_shape(self) -> returns.Shape:
        """Worked out at the first claim, when the classes that the annotation names have been defined."""
        return returns.shape_of(self.parameters, streams=self.streams)

    @cached_property
    def types(self) -> Types:
        """What its arguments may be amended to. A call that was parked needs these even once its gate is gone."""
        return Types(self.parameters)

    def _note_reconcile(self, reconcile: Callable[..., Any] | None) -> None:
        first = reconcilable.setdefault((self.name, self.home), self if reconcile else None)
        if first and first.options.effect and first.options.effect.reconcile != reconcile:
            reconcilable[self.name, self.home] = None

    def _check(self) -> None:
        options = self.options
        if options.kind not in (None, *STEP_KINDS):
            raise UsageError(f"kind= of {self.name} is {options.kind!r}. Use 'step', 'model' or 'tool'.")
        if options.on_drift not in (None, "raise", "replay"):
            raise UsageError(f"on_drift= of {self.name} is {options.on_drift!r}. Use 'raise' or 'replay'.")
        if self.drifts and self.guarded:
            raise UsageError(f"{self.name} is a gate or an effect, so other arguments can never stand for its own.")
        if not isinstance(self.retry, Retry | None):
            raise UsageError(f"retry= of {self.name} is {self.retry!r}. Pass Retry(on=SomeError, attempts=3).")
        if self.effect and self.retry and not self.effect.not_applied:
            raise UsageError(
                f"The effect {self.name} may be retried only after an exception that proves that nothing happened. "
                "List those in not_applied=."
            )


def name_of(function: Callable[..., Any], name: str | None) -> str:
    if name is None and not hasattr(function, "__qualname__"):
        raise UsageError(f"{function!r:.80} has no name of its own. Pass name=.")
    return names.checked(function.__qualname__ if name is None else name, "name")
