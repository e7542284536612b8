"""Listing keys, and settling those with no outcome."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated

import typer

from durable import Effect, UsageError
from durable._cli import apps, terminal, text
from durable._cli.options import By, Limit, Reason, Shared, from_json
from durable._operator import next_steps


def effects(
    shared: Shared,
    unknown: Annotated[bool, typer.Option("--unknown", help="Only those that must be settled.")] = False,
    limit: Limit = None,
) -> None:
    """List keys, and what is known of each effect.

    \b
    Example:
      durable effects --unknown
    """

    def rows(effect: Effect) -> Iterator[terminal.Row]:
        call = text.call(effect.name, effect.arguments) if effect.name else ""
        if effect.state != "unknown":  # Whoever settles a key needs all of its arguments.
            result = "" if effect.result is None else f" -> {text.cut(text.value(effect.result), 80)}"
            call = text.cut(call, 120) + result
        run = text.word(effect.run_id) if effect.run_id else ""
        yield [text.word(effect.key), effect.state, run, text.moment(effect.started_at), call]
        if effect.detail:
            yield ["", "", "", "", text.cut(effect.detail, 300)]
        for each in effect.settlements:
            if effect.started_at and each.at <= effect.started_at:  # That of the latest claim is in the detail.
                why = f": {text.cut(each.reason, 300)}" if each.reason else "."
                yield ["", "", "", "", f"Released by {each.by} at {text.moment(each.at)}{why}"]

    found = shared.journal.effects(unknown=unknown, limit=limit)
    shared.listing(found, "unknown effects" if unknown else "effects", ["KEY", "STATE", "RUN", "STARTED", "CALL"], rows)


def settle(
    shared: Shared,
    key: Annotated[str, typer.Argument(metavar="KEY", help="The key, from: durable effects --unknown")],
    done: Annotated[bool, typer.Option("--done", help="It happened, and will not run again.")] = False,
    not_done: Annotated[bool, typer.Option("--not-done", help="It did not happen, and may run again.")] = False,
    result: Annotated[str | None, typer.Option(metavar="JSON", help="With --done, what the call returns.")] = None,
    app: Annotated[
        list[str] | None, typer.Option(metavar="MODULE", help="Code to import, if the result is one of its classes.")
    ] = None,
    by: By = None,
    reason: Reason = "",
) -> None:
    """Say whether an unknown effect happened.

    Check with its provider first. Before --not-done, be sure that the first request cannot still arrive.

    \b
    Examples:
      durable settle refund:A-1001 --done --result '"re_1"'
      durable settle refund:A-1001 --not-done --reason "The provider has no trace of it"
    """
    if done == not_done:
        raise UsageError("Give either --done or --not-done.")
    if not_done and result is not None:
        raise UsageError("An effect that did not happen has no result. Drop --result, or give --done.")
    returned = ... if result is None else from_json(result, "--result")
    journal = apps.load(shared, app) if app else shared.journal
    effect = journal.settle(key, done=done, result=returned, by=by, reason=reason)
    then = f"returns {text.cut(text.value(effect.result), 160)}" if done else "runs the effect"
    said = f"The key {text.word(key)} is {effect.state}. The next call with it {then}."
    if failed := next_steps.run_to_retry(journal, effect.run_id):
        run = text.word(failed.id)
        how = f"To carry it on: durable retry {run}" if failed.workflow else next_steps.CALLER_RESUMES
        said += f" Run {run} has failed, and does not go on by itself. {how}"
    shared.result(effect, said)
