from datetime import timedelta

import pytest

from durable import Limit, UsageError, durable_step, side_effect, workflow


@pytest.mark.parametrize(
    ("key", "options", "named"),
    [
        ("", {"concurrency": 1}, "key"),
        (None, {"concurrency": 1}, "key"),
        ("api", {}, "concurrency=, rate= or both"),
        *(("api", {"concurrency": bad}, "concurrency= of the limit 'api'") for bad in (0, -1, 1.5, True, "3", 10**9)),
        *(
            ("api", {"rate": bad}, "rate= of the limit 'api'")
            for bad in (0, 5, "5/m", "5s", (5,), (0, "1m"), (5, 0), (5, "60"), (5, "soon"), ("1m", 5), (2.5, "1s"))
        ),
    ],
)
def test_a_bad_limit_is_refused_by_name_where_it_is_written(key, options, named):
    with pytest.raises(UsageError, match=named):
        Limit(key, **options)


def test_a_rate_may_be_written_in_any_of_the_usual_ways():
    rates = [(5, "1m"), [5, 60], (5, timedelta(minutes=1)), (5, "60 seconds")]
    assert len({Limit("api", rate=rate) for rate in rates}) == 1


@pytest.mark.parametrize("decorator", [durable_step, side_effect, lambda limit: workflow(id="x", limit=limit)])
@pytest.mark.parametrize(
    ("limit", "named"),
    [
        (3, "Pass Limit"),
        (0, "Pass Limit"),
        (Limit("user:{usr}", concurrency=1), "'usr', which is not a parameter"),
        (Limit("user:{user", concurrency=1), "not a valid template"),
        (Limit(lambda usr: usr, concurrency=1), "'usr', which is not a parameter"),
        (Limit("k" * 2000, concurrency=1), "2,000 characters"),
    ],
)
def test_a_limit_that_does_not_fit_its_function_is_refused_as_it_is_decorated(decorator, limit, named):
    with pytest.raises(UsageError, match=named):
        decorator(limit=limit)(lambda user: None)


def test_stacked_decorators_may_not_give_two_limits():
    with pytest.raises(UsageError, match="two different values for limit"):
        durable_step(limit=Limit("a", concurrency=1))(side_effect(limit=Limit("a", concurrency=2))(lambda: None))


def test_the_key_of_a_workflows_limit_needs_only_what_is_stored():
    with pytest.raises(UsageError, match="'client', which is not stored"):
        workflow(id="x", ignore="client", limit=Limit("{client.name}", concurrency=1))(lambda client: None)
