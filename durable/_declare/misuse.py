"""What to say when a decorator is written in a way that cannot work."""

from __future__ import annotations

import inspect
from functools import cached_property
from typing import Any, ClassVar, Never, NoReturn

from durable._errors import NoActiveRun, UsageError

_BY_KEYWORD = 'Pass options by keyword, as in @side_effect(key="refund:{order}") or @approval_gate(when=is_large).'


class NoDecorator:
    """For what looks as if it could decorate a function."""

    _instead: ClassVar[str]

    def __call__(self, function: Never) -> NoReturn:
        raise UsageError(f"This is no decorator. {self._instead}")


def not_a_function(target: object) -> UsageError:
    if isinstance(target, type):
        advice = "Decorate the methods of a class, and not the class."
    elif isinstance(target, property | cached_property):
        advice = "Put it under @property, and not over it."
    elif isinstance(target, str | int):
        advice = _BY_KEYWORD
    else:
        advice = (
            "Pass options by keyword, and put it under a framework's @tool and not over it, where the framework would "
            "bypass it."
        )
    return UsageError(f"A durable decorator goes on a function, but it was given {target!r:.80}. {advice}")


def no_workflow_id(given: tuple[object, ...]) -> UsageError:
    """`given` is what `workflow` got by position: the function itself, if it was written bare."""
    example = "ticket:{ticket_id}"
    if given and isinstance(given[0], str):
        example = given[0]
    elif given and inspect.isfunction(function := given[0]) and function.__name__.isidentifier():
        named = [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]
        example = ":".join([function.__name__, *(f"{{{name}}}" for name in named[:1])])
    return UsageError(
        f'@workflow needs id=, by keyword, to tell which calls are the same run. Write @workflow(id="{example}").'
    )


def require_not_decorating(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Outside a run: `@side_effect(make_key)` has made an effect of `make_key`, which now gets the function below."""
    if len(args) == 1 and not kwargs and inspect.isfunction(args[0]):
        raise NoActiveRun(
            f"{name} needs a run, and was not called. If it was meant as an option for {args[0].__name__}, it was "
            f"taken for the function to decorate. {_BY_KEYWORD}"
        )
