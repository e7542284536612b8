"""A team's memory. Its tasks write to it and build their prompts from it, so a replay would find it changed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import durable
from durable_praisonai import _conversation, _cover, _endings


def record_prompt(prepare: Callable[..., Any], module: object, args: Any, options: Any) -> Any:
    if not (_is_a_teams_call() and args[0].memory):
        return prepare(*args, **options)
    with durable.scope("memory"):
        return _recall(lambda: prepare(*args, **options), args[1])


def write_once(write: Callable[..., Any], owner: Any, args: Any, options: Any) -> None:
    if not _is_a_teams_call():
        write(*args, **options)
        return
    with durable.scope("memory"):
        _remember(lambda: write(*args, **options))


def _is_a_teams_call() -> bool:
    return _cover.of(None) is not None and _endings.in_framework() and _conversation.active() is None


@durable.durable_step(name="recall", ignore="prepare")
def _recall(prepare: Callable[[], Any], task: str) -> Any:
    return prepare()


@durable.durable_step(name="remember", ignore="write")
def _remember(write: Callable[[], Any]) -> None:
    write()
