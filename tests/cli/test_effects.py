import subprocess
import sys

import pytest


def test_a_key_settled_as_done_gives_its_result_to_the_run(cli, unknown, attempt):
    key = unknown()
    assert [(each["key"], each["state"]) for each in cli("effects", "--unknown", "--json").json] == [(key, "unknown")]
    ran = cli("settle", key, "--done", "--result", '{"id": 7}', "--by", "lead", "--json")
    assert (ran.json["state"], ran.err) == ("done", "")
    assert attempt(fails=True) == {"id": 7}
    assert "Settled by lead" in cli("effects").out
    assert cli("effects", "--unknown", "--json").json == []
    assert cli("settle", key, "--not-done").code == 4


def test_releasing_a_key_warns_that_the_effect_could_happen_twice(cli, unknown):
    ran = cli("settle", unknown(), "--not-done", "--json")
    assert (ran.code, ran.json["state"]) == (0, "released")
    assert ran.err.startswith("warning:")
    assert "twice" in ran.err


@pytest.mark.parametrize(
    "options", [[], ["--done", "--not-done"], ["--not-done", "--result", "null"], ["--done", "--result", "re_1"]]
)
def test_an_unclear_settlement_leaves_the_key_unknown(cli, unknown, journal, options):
    key = unknown()
    assert cli("settle", key, *options).code == 2
    assert journal.effect(key).state == "unknown"


@pytest.mark.parametrize("typed", ['{"a": 1, "a": 2}', '[{"b": {"a": 1, "\\u0061": 1}}]'])
def test_json_with_a_repeated_name_is_refused_wherever_it_is_typed(cli, unknown, attempt, typed):
    key, approval = unknown(), attempt("ticket:2", "A-2")
    for command in (
        ["settle", key, "--done", "--result", typed],
        ["signal", "ticket:2", "go", typed],
        ["approve", approval, "--set", f"amount={typed}"],
    ):
        ran = cli(*command)
        assert (ran.code, "'a' is given twice" in ran.err) == (2, True)


def test_a_result_that_is_one_of_the_apps_classes_needs_the_app_and_reaches_the_run_as_that_class(shell, tmp_path):
    (tmp_path / "shop.py").write_text(
        "import dataclasses, durable\n"
        "@dataclasses.dataclass\n"
        "class Receipt:\n"
        "    id: str\n"
        "@durable.side_effect(key='pay')\n"
        "def pay() -> Receipt:\n"
        "    raise TimeoutError\n"
        "@durable.workflow(id='order', journal=durable.Journal('sqlite:///shop.db'))\n"
        "def order():\n"
        "    return pay().id\n"
        "if __name__ == '__main__':\n"
        "    print(order())\n"
    )

    def run():
        return subprocess.run([sys.executable, "shop.py"], cwd=tmp_path, capture_output=True, text=True)

    assert "TimeoutError" in run().stderr
    settle = ["settle", "pay", "--done", "--url", f"sqlite:///{tmp_path}/shop.db", "--result", '{"id": "re_1"}']
    refused = shell(*settle)
    assert (refused.code, "--app" in refused.err) == (2, True)
    assert shell(*settle, "--app", "shop.py").code == 0
    assert run().stdout == "re_1\n"
