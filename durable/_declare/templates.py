"""Format templates and callables over the parameters of a function, checked when it is decorated."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from string import Formatter
from typing import Any
from uuid import UUID

from durable._declare import mentions
from durable._declare.parameters import Parameters, Values
from durable._declare.signatures import signature
from durable._errors import UsageError
from durable._format.objects import is_secret

Template = str | Callable[..., object]
_FORMATTER = Formatter()
_WIDE_OR_NESTED = re.compile(r"\d{5}|\{")


class Callback:
    """A callable that is given the parameters that it names."""

    def __init__(
        self, function: Callable[..., Any], parameters: Parameters, where: str, extras: Collection[str] = ("run_id",)
    ) -> None:
        if not callable(function):
            raise UsageError(f"{where} of {parameters.name} must be a callable, but it is {function!r:.80}.")
        self.function = function
        self._parameters = parameters
        self._where = where
        wanted = signature(function).parameters.values()
        self._takes_all = any(each.kind is each.VAR_KEYWORD for each in wanted)
        self._wanted = [each for each in wanted if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        self.names = [each.name for each in self._wanted]
        self.needs = [each.name for each in self._wanted if each.default is each.empty]
        for name in self.needs:
            if name not in extras:
                parameters.require(name, where)

    def takes(self, name: str) -> bool:
        return self._takes_all or any(each.name == name for each in self._wanted)

    def __call__(self, values: Values, **extras: Any) -> Any:
        known = _known(self._parameters, values, extras)
        if missing := [name for name in self.needs if name not in known]:
            raise UsageError(f"{self._where} of {self._parameters.name} needs {missing[0]!r}, which was not passed.")
        given = {each.name: known[each.name] for each in self._wanted if each.name in known}
        args = [given.pop(each.name, each.default) for each in self._wanted if each.kind is each.POSITIONAL_ONLY]
        return self.function(*args, **((values if self._takes_all and not args else {}) | given))


class Text:
    """An id, a key, a summary or a scope. If it `identifies` something, each part must be there and be stable."""

    def __init__(self, template: Template, parameters: Parameters, where: str, *, identifies: bool = True) -> None:
        self._parameters = parameters
        self._where = f"{where} of {parameters.name}"
        self._identifies = identifies
        self._callback = None
        self.needs: list[str] = []
        self._pieces: list[tuple[str, str | None, str | None, str | None]] = []
        if callable(template):
            self._callback = immediate(template, parameters, where)
            self.needs = self._callback.needs
            return
        if not isinstance(template, str) or not template.strip():
            raise UsageError(f"{self._where} is {template!r:.80}. Give a template such as 'refund:{{order_id}}'.")
        try:
            self._pieces = list(_FORMATTER.parse(template))
        except ValueError as error:
            raise UsageError(f"{self._where} is not a valid template: {error}. Double a brace to keep it.") from None
        for _, field, spec, _ in self._pieces:
            root = re.split(r"[.\[]", field or "")[0]
            if field is not None and (not root.isidentifier() or _WIDE_OR_NESTED.search(spec or "")):
                raise UsageError(
                    f"{self._where} has the placeholder {field!r:.80}. Name a parameter, in a plain format."
                )
            if field is not None and root != "run_id":
                parameters.require(root, where)
                self.needs.append(root)

    def __call__(self, values: Values, **extras: Any) -> str:
        if self._callback:
            text = self._callback(values, **extras)
            if not self._identifies or isinstance(text, str) or type(text) in (int, UUID):
                return text if isinstance(text, str) else str(text)
            raise UsageError(f"{self._where} must give text that is not empty, but it gave {text!r:.80}.")
        known = _known(self._parameters, values, extras)
        return "".join([text + (self._field(known, *field) if field[0] else "") for text, *field in self._pieces])

    @property
    def names(self) -> list[str]:
        """The parameters that it names, with a default or without."""
        return self._callback.names if self._callback else self.needs

    def value(self, values: Values, **extras: Any) -> object:
        """As a call, except that a callable or a lone placeholder gives its value as it is, such as a list."""
        if self._callback:
            return self._callback(values, **extras)
        [(text, field, spec, conversion), *more] = self._pieces
        if text or spec or conversion or more or not field:
            return self(values, **extras)
        try:
            return _FORMATTER.get_field(field, (), _known(self._parameters, values, extras))[0]
        except Exception as error:
            raise UsageError(f"{self._where} cannot fill in {{{field}}}: {error!r:.200}.") from error

    def attributes(self, values: Values) -> dict[str, object]:
        """What each placeholder such as `{order.total}` now stands for, or each attribute that a callable names."""
        known, found = _known(self._parameters, values, {}), {}
        if callback := self._callback:
            read = {
                name: known[name] for name in known if callback.takes(name) and name not in self._parameters.ignored
            }
            return mentions.attributes(callback.function, read)
        for _, field, _, _ in self._pieces:
            if field and "." in field:
                with suppress(Exception):  # Filling the template in is what reports this.
                    found[field] = [_FORMATTER.get_field(field, (), known)[0]]
        return dict(found)

    def _field(self, known: Mapping[str, Any], field: Any, spec: Any, conversion: Any) -> str:
        try:
            value = known[field] if field in known else _FORMATTER.get_field(field, (), known)[0]
            text = format(_FORMATTER.convert_field(value, conversion), spec)
        except Exception as error:
            raise UsageError(f"{self._where} cannot fill in {{{field}}}: {error!r:.200}.") from error
        if self._identifies and (value is None or not text.strip()):
            raise UsageError(f"{self._where} needs {{{field}}}, but that is {value!r:.80}. Pass a value for it.")
        if self._identifies and type(value) is not str and is_secret(value.__class__):
            raise UsageError(
                f"{self._where} uses {{{field}}}, a secret. All secrets print alike, so use another value."
            )
        if self._identifies and type(value) is not str and (isinstance(value, set | frozenset) or " at 0x" in text):
            raise UsageError(
                f"{self._where} uses {{{field}}}, a {type(value).__name__} that prints differently in each process. "
                "Use a field of it, such as its id."
            )
        return text


def immediate(function: Callable[..., Any], parameters: Parameters, where: str) -> Callback:
    if inspect.iscoroutinefunction(function):
        raise UsageError(f"{where} of {parameters.name} cannot be async. Look the value up in a step, and pass it in.")
    return Callback(function, parameters, where)


def _known(parameters: Parameters, values: Values, extras: dict[str, Any]) -> dict[str, Any]:
    rest = {parameters.rest: parameters.extras(values)} if parameters.rest else {}
    return extras | values | rest
