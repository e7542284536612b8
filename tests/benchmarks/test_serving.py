from benchmarks import serving


def test_each_trial_of_serving_measures_the_kit():
    waiting = serving.measure("kit", serving.waiting, 30, 2, 0.1)
    crowd = serving.measure("kit", serving.crowd, 3, 1)
    reads = serving.measure("kit", serving.following, 3, 2)
    assert set(waiting | crowd | reads) == {"across", "inside", "cpu", "lag", "all", "one", "many"}
    assert min(waiting["across"], waiting["inside"], reads["one"], reads["many"]) > 0
    assert crowd["all"] >= 0.1
