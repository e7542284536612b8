"""A name, an argument, a flag or a route that was released never goes away.

`python -m tests.golden.test_public_api` adds what is new to public_api.txt. It removes nothing, and nor should you.
"""

import dataclasses
import enum
import inspect
from importlib import import_module
from pathlib import Path

SNAPSHOT = Path(__file__).with_name("public_api.txt")
MODULES = [
    *("durable", "durable.otel", "durable.store", "durable.testing", "durable.tools", "durable.web"),
    *("durable_celery", "durable_langchain", "durable_praisonai"),
]


def parameters(name, function):
    """A line for each way to pass each argument, and for each that may be left out."""
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) and each.name not in ("self", "cls"):
            yield f"{name}(#{place} {each.name})"
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{name}({each.kind.description})"
        elif each.kind is not each.POSITIONAL_ONLY and each.name not in ("self", "cls"):
            yield f"{name}({each.name}=)"
        if each.default is not each.empty:
            yield f"{name}({each.name} is optional)"


def members(name, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("durable")]
    yield from (f"{name} is a {base.__name__}" for base in cls.__mro__[1:] if issubclass(base, Exception))
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    for member in {*fields, *(each for base in ours for each in vars(base))}:
        if not member.startswith("_") or (member == "__init__" and not issubclass(cls, enum.Enum)):
            yield from surface(f"{name}.{member}", getattr(cls, member, None))


def surface(name, thing):
    yield name
    if inspect.isclass(thing) and name.count(".") < 3 and thing.__module__.startswith("durable"):
        yield from members(name, thing)
    elif inspect.isfunction(thing):
        yield from parameters(name, thing)


def commands():
    import typer

    from durable._cli import _application

    for name, command in typer.main.get_command(_application()).commands.items():
        yield f"$ durable {name}"
        yield from (f"$ durable {name} {flag}" for each in command.params for flag in each.opts if flag[0] == "-")


def routes():
    from durable import Journal
    from durable.web._routes import console

    served = console(Journal("memory://")).routes
    return (f"{method} {route.path}" for route in served for method in getattr(route, "methods", None) or ["GET"])


def current():
    modules = map(import_module, MODULES)
    names = (
        line
        for each in modules
        for name in each.__all__
        for line in surface(f"{each.__name__}.{name}", getattr(each, name))
    )
    return {*names, *commands(), *routes()}


def released():
    return set(SNAPSHOT.read_text().splitlines())


def test_nothing_that_was_released_has_gone():
    assert released() - current() == set()


def test_everything_public_is_in_the_snapshot():
    assert current() - released() == set()


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(released() | current())))
