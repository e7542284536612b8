"""Threads and pool jobs that a run starts carry the run."""

import asyncio
import contextvars
import gc
import queue
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest

import durable
from durable import durable_step, side_effect


def in_a_thread(job):
    results = []
    thread = threading.Timer(0, lambda: results.append(job()))
    thread.start(), thread.join()
    return results[0]


def in_an_executor(job):
    with ThreadPoolExecutor() as pool:
        return next(pool.map(lambda _: job(), [1]))


def in_a_thread_pool(job):
    with ThreadPool(1) as pool:
        return pool.map(lambda _: job(), [1])[0]


def in_the_loops_executor(job):
    async def main():
        return await asyncio.get_running_loop().run_in_executor(None, job)

    return asyncio.run(main())


@pytest.mark.parametrize("elsewhere", [in_a_thread, in_an_executor, in_a_thread_pool, in_the_loops_executor])
def test_a_step_in_one_is_recorded_and_other_context_variables_stay_behind(journal, elsewhere):
    prices, theirs = iter([10, 99]), contextvars.ContextVar("theirs", default="not carried")
    quote = durable_step(name="quote")(lambda: (next(prices), theirs.get()))
    theirs.set("carried")
    for _ in range(2):
        with journal.run("r"):
            assert elsewhere(quote) == (10, "not carried")


@pytest.mark.parametrize("kind", [ThreadPoolExecutor, ThreadPool])
def test_a_pool_that_outlives_a_run_keeps_none_of_it(journal, kind):
    def where(_):
        return getattr(durable.current(), "run_id", None)

    with journal.run("first"):
        pool = kind(1)
        attempt = weakref.ref(durable._engine.context.FRAME.get().attempt)
        assert list(pool.map(where, [1])) == ["first"]
    with pool:
        assert list(pool.map(where, [1])) == [None]
        gc.collect()
        assert attempt() is None
        with journal.run("second"):
            assert list(pool.map(where, [1])) == ["second"]


def test_in_a_thread_that_was_running_already_an_effect_refuses_until_it_is_bound(journal):
    jobs, sent = queue.Queue(), []
    send = side_effect(key="k")(lambda: sent.append(1))
    with ThreadPoolExecutor(2) as pool:
        first, second = (pool.submit(lambda: jobs.get()()) for _ in range(2))
        with journal.run("r"):
            jobs.put(send), jobs.put(durable.bind(send))
            errors = {type(first.exception()), type(second.exception())}
    assert errors == {durable.NoActiveRun, type(None)} and sent == [1]


def test_there_a_step_warns_once(journal):
    jobs, lost = queue.Queue(), durable_step(name="a step that lost its run")(lambda: None)
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(lambda: [jobs.get()() for _ in range(2)])
        with journal.run("r"), pytest.warns(RuntimeWarning, match="bind") as warned:
            jobs.put(lost), jobs.put(lost), done.result()
    assert len(warned) == 1


def when_a_future_is_done(callback):
    added = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(added.wait)
        future.add_done_callback(callback)
        added.set()
    return future


def when_a_job_returns(callback):
    with ThreadPool(1) as pool:
        result = pool.apply_async(int, callback=callback, error_callback=print)
        result.wait(10)
    return result


def when_a_job_fails(callback):
    with ThreadPool(1) as pool:
        pool.map_async(int, ["x"], None, print, callback).wait(10)  # Not kept, as its traceback holds the job's frames.


@pytest.mark.parametrize("when", [when_a_future_is_done, when_a_job_returns, when_a_job_fails])
def test_a_step_in_a_pools_callback_is_recorded_and_the_result_keeps_none_of_the_run(journal, when):
    prices, seen, results = iter([10, 99]), [], []
    quote = durable_step(name="quote")(lambda: next(prices))
    for _ in range(2):
        with journal.run("r"):
            attempt = weakref.ref(durable._engine.context.FRAME.get().attempt)
            results.append(when(lambda _: seen.append(quote())))
    gc.collect()
    assert seen == [10, 10] and attempt() is None


def test_a_callback_that_its_run_left_behind_is_refused_and_the_pool_goes_on(journal):
    ended, ran = threading.Event(), []
    late = durable_step(name="late")(lambda _: ran.append(1))
    with ThreadPool(1) as pool:
        with journal.run("r"):
            pool.apply_async(ended.wait, callback=late)
        ended.set()
        assert pool.apply_async(int).get(10) == 0
    assert not ran
