import re

import pytest

import durable

FUNCTION = "def handle(ticket): ..."


@pytest.mark.parametrize(
    ("decorators", "under", "advice"),
    [
        ("@workflow", FUNCTION, '@workflow(id="handle:{ticket}")'),
        ("@workflow", "async def nightly(): ...", '@workflow(id="nightly")'),
        ("@workflow\n@durable_step", FUNCTION, '@workflow(id="handle:{ticket}")'),
        ("@workflow()", FUNCTION, "needs id="),
        ("@workflow(name='x')", FUNCTION, "needs id="),
        ("@workflow('t:{ticket}')", FUNCTION, '@workflow(id="t:{ticket}")'),
        ("@workflow(lambda ticket: ticket)", FUNCTION, "needs id=, by keyword"),
        ("@side_effect('t:{ticket}')", FUNCTION, "@side_effect(key="),
        ("@side_effect(lambda ticket: ticket)", FUNCTION, "meant as an option for handle"),
        ("@approval_gate(lambda ticket: True)", FUNCTION, "@approval_gate(when="),
        ("@durable_step", "class Agent: ...", "methods of a class"),
        ("@durable_step\n@property", FUNCTION, "under @property"),
        ("@compensating", FUNCTION, "with durable.compensating():"),
        ("@compensating()", FUNCTION, "with durable.compensating():"),
        ("@scope('a')", FUNCTION, "with durable.scope(name):"),
        ("@timeout(3)", FUNCTION, "async with durable.timeout"),
        ("@Retry(on=OSError)", FUNCTION, "retry=Retry"),
        ("@Journal('memory://').run('r')", FUNCTION, "@workflow(id="),
    ],
)
def test_a_misapplied_decorator_says_what_to_write(decorators, under, advice):
    with pytest.raises(durable.DurableError, match=re.escape(advice)):
        exec(f"{decorators}\n{under}", dict(vars(durable)))


def test_register_as_a_decorator_keeps_the_class():
    @durable.register
    class Point:
        pass

    assert isinstance(Point, type)
