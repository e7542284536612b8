"""The options that every command takes, and the input that several do."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

import typer

from durable import Journal, UsageError
from durable._cli import terminal
from durable._journal.names import storable
from durable._operator import typed_json

T = TypeVar("T")
RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who decided. The default is your user name.")]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the record.", show_default=False)]
Limit = Annotated[int | None, typer.Option(metavar="N", min=1, max=10**9, help="At most so many.")]


@dataclass
class Shared:
    """What the shared options say. The journal is opened at its first use, and is never created."""

    url: str | None = None
    namespace: str | None = None
    json: bool = False
    verbose: bool = False
    closing: ExitStack = field(default_factory=ExitStack)

    @functools.cached_property
    def journal(self) -> Journal:
        namespace = "default" if self.namespace is None else self.namespace
        return self.closing.enter_context(Journal(self.url, namespace=namespace, create=False))

    @property
    def where(self) -> str:
        return f"{self.journal.url} (namespace {self.journal.namespace!r})"

    def listing(
        self, found: Sequence[T], what: str, heads: Sequence[str], rows: Callable[[T], Iterable[terminal.Row]]
    ) -> None:
        if self.json:
            terminal.data(found)
        elif found:
            terminal.table(heads, (row for each in found for row in rows(each)))
        else:
            terminal.say(f"No {what} in {self.where}.")

    def result(self, found: object, *lines: str) -> None:
        if self.json:
            terminal.data(found)
        else:
            terminal.say(*lines)


def shared_options(
    context: typer.Context,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="The journal. The default is DURABLE_URL, then the project's."),
    ] = None,
    namespace: Annotated[str | None, typer.Option(metavar="NAME", help='The tenant. The default is "default".')] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Print log lines and tracebacks.")] = False,
) -> None:
    """Read once before the command's name and once after it."""
    shared = context.ensure_object(Shared)
    shared.url = shared.url if url is None else url
    shared.namespace = shared.namespace if namespace is None else namespace
    shared.json |= json
    shared.verbose |= verbose
    if context.parent is None and context.invoked_subcommand is None:
        typer.echo(context.get_help())


def with_shared_options(command: Callable[..., int | None]) -> Callable[..., int | None]:
    """The command as typer sees it: its first parameter, a `Shared`, is replaced by the options that fill one."""
    own = list(inspect.signature(command, eval_str=True).parameters.values())[1:]
    shared_parameters = inspect.signature(shared_options, eval_str=True).parameters

    def run(**given: Any) -> int | None:
        shared = given["context"].ensure_object(Shared)
        shared_options(**{name: given.pop(name) for name in shared_parameters})
        terminal.take_over_logging(verbose=shared.verbose)
        with shared.closing:
            return command(shared, **given)

    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared_parameters.values())]
    run.__doc__ = command.__doc__
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def from_json(text: str, what: str) -> Any:
    refusal = f"{what} must be JSON, and {text!r:.80} is not"
    if text != storable(text):
        raise UsageError(f"{refusal}: it holds bytes that are not UTF-8.")
    return typed_json.from_json(text, refusal, """Text needs double quotes that the shell keeps, as in '"text"'.""")
