"""What a workflow says of each of its runs, for the people who decide its approvals."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from durable._declare.parameters import Parameters, Values
from durable._declare.templates import Text, immediate
from durable._errors import UsageError

Metadata = Mapping[str, Any] | Callable[..., Mapping[str, Any] | None]
Maker = Callable[..., Any]


class Describer:
    """A callable that gives a dict, or a dict of templates, callables and constants."""

    def __init__(self, metadata: Metadata, parameters: Parameters) -> None:
        self._where = f"metadata= of {parameters.name}"
        if isinstance(metadata, Mapping):
            parts = {name: _part(part, parameters, f"metadata[{name!r}]") for name, part in metadata.items()}
            self._make: Maker = lambda values, **extras: {name: make(values, **extras) for name, make in parts.items()}
        elif callable(metadata):
            self._make = _part(metadata, parameters, "metadata=")
        else:
            raise UsageError(
                f"{self._where} is {metadata!r:.80}. Give a dict such as {{'customer': '{{customer}}'}}, or a callable."
            )

    def __call__(self, values: Values, run_id: str) -> dict[str, Any] | None:
        made = self._make(values, run_id=run_id)
        if not isinstance(made, Mapping | None):
            raise UsageError(f"{self._where} must give a dict, but it gave {made!r:.80}.")
        return None if made is None else dict(made)


def _part(part: object, parameters: Parameters, where: str) -> Maker:
    if callable(part):
        callback = immediate(part, parameters, where)
        hidden = parameters.ignored.difference(callback.names)  # Or `lambda **given: given` would store them.
        return lambda values, **extras: callback({key: values[key] for key in values if key not in hidden}, **extras)
    if isinstance(part, str) and part.strip():
        return Text(part, parameters, where, identifies=False)
    return lambda values, **extras: part
