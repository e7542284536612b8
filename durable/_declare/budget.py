"""`Budget`: how much a run may ask of models before a person must agree to more."""

from __future__ import annotations

from dataclasses import dataclass

from durable._errors import UsageError
from durable._format.records import Allowance

_MOST = 10**15


@dataclass(frozen=True, kw_only=True)
class Budget:
    """What the model steps of a run and its children may spend. Then the run waits for an approval named `budget`.

    Args:
        tokens: Input and output together. A reply whose usage is unknown uses them up.
        calls: Each try is one, whether it returns, fails or is killed.
    """

    tokens: int | None = None
    calls: int | None = None

    def __post_init__(self) -> None:
        if self.tokens is None and self.calls is None:
            raise UsageError("A Budget needs tokens=, calls= or both. For no budget, leave budget= out.")
        for name in ("tokens", "calls"):
            object.__setattr__(self, name, _count(getattr(self, name), name))


def _count(value: object, name: str) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or not 1 <= value <= _MOST or value % 1:
        raise UsageError(f"Budget({name}=) is {value!r:.80}. Give a whole number from 1 to 10**15.")
    return int(value)


def allowance_of(budget: object) -> Allowance | None:
    """What was passed as `budget=`, as it is stored."""
    if budget is None:
        return None
    if not isinstance(budget, Budget):
        raise UsageError(f"budget= is {budget!r:.80}. Pass Budget(tokens=200_000), Budget(calls=50) or one with both.")
    return Allowance(budget.tokens or 0, budget.calls or 0)
