"""A plain step's previews reach followers, and a replay never rests on them."""

import asyncio

import pytest

from durable import durable_step
from durable.tools import previewer


def shown(journal):
    updates = journal.follow("r", timeout=0)
    return [(each.name, each.value) for each in updates if each.kind in ("value", "reset")]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_the_previews_of_a_step_that_runs_again_are_taken_back(journal, error, is_async):
    def reply():
        previews.append(preview := previewer())
        preview(f"try {len(previews)}")
        if len(previews) == 1:
            raise error
        return "whole"

    async def awaited():
        return reply()

    def attempt():
        with journal.run("r"):
            step = durable_step(name="reply")(awaited if is_async else reply)
            result = asyncio.run(step()) if is_async else step()
            previews[-1]("too late")
            return result

    previews = []
    with pytest.raises(error):
        attempt()
    assert attempt() == attempt() == "whole"
    assert shown(journal) == [("reply", "try 1"), ("reply", None), ("reply", "try 2")]
    assert journal.verify() == []


def test_outside_a_step_a_preview_does_nothing(journal):
    previewer()("outside a run")
    with journal.run("r"):
        previewer()("outside a step")
    assert shown(journal) == []
