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
