"""A real IPython kernel, whose loop is running and whose cells may await at their top level."""

import re
import textwrap

import pytest

pytest.importorskip("ipykernel")
manager = pytest.importorskip("jupyter_client.manager")

SETUP = """
    from durable import *
    from durable.testing import *
    journal = Journal("sqlite:///{name}.db")
    sent = []

    @side_effect(key="pay:{{order}}")
    async def pay(order): sent.append("keyed")
    @side_effect(key="tell:{{run_id}}")
    async def tell(): sent.append("by run")
    @side_effect
    async def log(): sent.append("keyless")

    @workflow(id="ticket:{{order}}", journal=journal)
    async def handle(order):
        text = await draft(order)
        await pay(order), await tell(), await log()
        return text
"""
DRAFT = """
    @durable_step
    async def draft(order): return {!r}
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(folder))
        process, client = manager.start_new_kernel(cwd=str(folder), startup_timeout=120)
    yield client
    client.stop_channels()
    process.shutdown_kernel(now=True)


@pytest.fixture
def cell(kernel, request):
    def run(code):
        """All that the cell shows."""
        shown = []

        def show(message):
            content = message["content"]
            shown.append(content.get("text") or content.get("data", {}).get("text/plain", ""))

        reply = kernel.execute_interactive(textwrap.dedent(code), output_hook=show, timeout=120)["content"]
        assert reply["status"] == "ok", reply["evalue"]
        return "".join(shown)

    run(SETUP.format(name=request.node.name[:40]))
    run(DRAFT.format("old"))
    return run


def fork_in(hint):
    return re.search(r"journal\.fork\(.*?\)", hint)[0]


def test_following_the_hint_runs_the_new_code_and_repeats_no_effect(cell):
    assert cell("await handle(7)") == "'old'"
    for text in ("new", "newer"):
        cell(DRAFT.format(text))
        hint = cell("await handle(7)")
        assert "draft was redefined, but run 'ticket:7' keeps" in hint and "'old'" in hint
        assert cell(f"await journal.aio.resume({fork_in(hint)}.id)") == repr(text)
    assert cell("sent") == "['keyed', 'by run', 'keyless']"


def test_there_is_no_hint_unless_other_code_made_the_result(cell):
    cell("await handle(7)")
    cell("# Moved down a line.\n" + textwrap.dedent(DRAFT.format("old")))
    assert cell("await handle(7)") == "'old'"
    cell(DRAFT.format("new"))
    assert cell("await handle(8)") == cell("await handle(8)") == "'new'"
    cell(DRAFT.format("old"))
    assert cell("await handle(7)") == "'old'"


def test_a_sync_step_in_a_run_block_gets_the_hint_each_time(cell):
    block = "with journal.run({!r}):\n    print(double(1), double(2))"
    cell("@durable_step\ndef double(n): return n + 2")
    assert cell(block.format("r")) == "3 4\n"
    cell("@durable_step\ndef double(n): return n * 2")
    cell(block.format("r"))
    cell(fork_in(cell(block.format("r"))))
    assert cell(block.format("r.2")) == "2 4\n"


def test_a_redefined_workflow_gets_the_hint_and_so_does_a_step_in_a_child(cell):
    parent = "@workflow(id='parent', journal=journal)\nasync def parent(): return {} + await handle(7)"
    cell(parent.format("'a '"))
    cell("await parent()")
    cell(parent.format("'b '"))
    hint = cell("await parent()")
    assert "parent was redefined" in hint
    assert cell(f"await journal.aio.resume({fork_in(hint)}.id)") == "'b old'"
    cell(DRAFT.format("new"))
    assert "draft was redefined, but run 'ticket:7'" in cell("await parent()")
    assert cell("len(sent)") == "3"


def test_a_redefined_effect_says_that_its_key_is_done(cell):
    cell("await handle(7)")
    cell("@side_effect(key='pay:{order}')\nasync def pay(order): sent.append('again')")
    assert "Its key 'pay:7' is done" in cell("async with journal.run('another'):\n    await pay(7)")
    assert cell("len(sent)") == "3"


def test_the_test_tools_work_on_the_running_loop(cell):
    code = """
        ask = approval_gate(lambda number: number)
        with fake(pay, lambda order: "fake"):
            print(await in_a_run(pay)(7), in_a_run(ask, Approve())(1), sent)
    """
    assert cell(code) == "fake 1 []\n"
