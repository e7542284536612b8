"""The kit's decorators above and below other people's."""

import asyncio
import copy
import functools
import gc
import inspect
import itertools
import pickle
import weakref
from contextvars import ContextVar

import pytest
import tenacity
import wrapt

import durable
from durable import ApprovalPending, UsageError, approval_gate, durable_step, side_effect, workflow
from tests.support.modes import both_modes

pytestmark = pytest.mark.timeout(20)


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def unnamed(function):
    def wrapper(*args, **kwargs):
        result = function(*args, **kwargs)
        return result  # noqa: RET504

    return wrapper


@wrapt.decorator
def traced(wrapped, instance, args, kwargs):
    return wrapped(*args, **kwargs)


def connected(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function("connection", *args, **kwargs)

    return wrapper


@wrapt.decorator
def connected_by_wrapt(wrapped, instance, args, kwargs):
    return wrapped("connection", *args, **kwargs)


def connected_unreadably(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        args = ("connection", *args)
        return function(*args, **kwargs)

    return wrapper


def options_by_keyword(function):
    @functools.wraps(function)
    def wrapper(order, **options):
        return function(order, **options)

    return wrapper


def stacked(function, *decorators):
    return functools.reduce(lambda made, decorator: decorator(made), reversed(decorators), function)


def approve(journal, **options):
    journal.approve(journal.approvals()[0].id, **options)


def not_for_ever(state):
    """tenacity would retry pytest's timeout too."""
    assert state.attempt_number < 5


RETRY = tenacity.retry(retry=tenacity.retry_if_not_exception_type(KeyError), before=not_for_ever)
OTHERS = {"tenacity": RETRY, "wrapt": traced, "plain": logged}


@both_modes
@pytest.mark.parametrize("other", OTHERS)
@pytest.mark.parametrize("order", list(itertools.permutations(["gate", "effect", "other"])), ids="-".join)
def test_each_order_asks_once_and_pays_once_or_is_refused_at_decoration(journal, mode, other, order):
    paid = []
    body = mode.function("async def pay(order, amount, fee=0): return paid.append(amount) or amount", paid=paid)
    decorators = {
        "gate": approval_gate(when=lambda amount: amount > 100),
        "effect": side_effect(key="pay:{order}"),
        "other": OTHERS[other],
    }
    if order == ("effect", "other", "gate"):
        with pytest.raises(UsageError, match="wrapped around a gate"):
            stacked(body, *map(decorators.get, order))
        return
    pay = stacked(body, *map(decorators.get, order))
    with pytest.raises(ApprovalPending):
        mode.run(journal, "r", lambda: pay("A", 5000))
    assert paid == []
    approve(journal)
    assert [mode.run(journal, "r", lambda: pay("A", 5000)) for _ in range(2)] == [5000, 5000]
    assert paid == [5000] and journal.effect("pay:A").state == "done"


@both_modes
@pytest.mark.parametrize("supplier", [connected, connected_by_wrapt, connected_unreadably])
def test_a_supplied_argument_never_shifts_the_others_past_a_gate(journal, mode, supplier):
    paid = []
    body = mode.function("async def refund(connection, amount, fee=0): paid.append((connection, amount))", paid=paid)
    gate = approval_gate(when=lambda amount: amount > 100)
    refund = stacked(body, gate, side_effect(key="k", ignore="connection"), logged, supplier)
    with pytest.raises(UsageError, match="by keyword"):
        mode.run(journal, "by position", lambda: refund(5000, 2))
    with pytest.raises(ApprovalPending):
        mode.run(journal, "by keyword", lambda: refund(amount=5000, fee=2))
    assert paid == []
    approve(journal, set={"amount": 300})
    mode.run(journal, "by keyword", lambda: refund(amount=5000, fee=2))
    assert paid == [("connection", 300)]


def test_a_wrapper_that_takes_an_argument_for_itself_is_refused(journal):
    def for_tenant(function):
        @functools.wraps(function)
        def wrapper(tenant, *args):
            return function(*args)

        return wrapper

    refund = approval_gate(when=lambda amount: amount > 100)(for_tenant(lambda amount, fee=0: amount))
    with pytest.raises(UsageError, match="moves positional"), journal.run("r"):
        refund(7, 5000)


def test_a_wrapper_that_declares_its_signature_is_believed(journal):
    wrapper = connected(lambda connection, amount, fee=0: amount)
    wrapper.__signature__ = inspect.signature(lambda amount, fee=0: None)
    with pytest.raises(ApprovalPending), journal.run("r"):
        approval_gate(when=lambda amount: amount > 100)(wrapper)(5000, 2)


@both_modes
@pytest.mark.parametrize("above", [lambda function: function, logged, traced], ids=["none", "plain", "wrapt"])
def test_retry_with_changes_the_policy_and_keeps_the_gate_and_the_key(journal, mode, above):
    tries = []
    body = mode.function("async def pay(): return 1 / (len(tries.append(1) or tries) - 1)", tries=tries)
    pay = stacked(body, above, approval_gate, side_effect(key="k"), tenacity.retry(stop=tenacity.stop_after_attempt(1)))
    patient = pay.retry_with(stop=tenacity.stop_after_attempt(2))
    with pytest.raises(ApprovalPending):
        mode.run(journal, "r", patient)
    assert tries == []
    approve(journal)
    assert mode.run(journal, "r", patient) == mode.run(journal, "other", patient) == 1
    assert len(tries) == 2 and pay.retry.stop.max_attempt_number == 1


def test_no_other_attribute_leads_to_the_body():
    def with_shortcuts(function):
        wrapper = logged(function)
        wrapper.raw, wrapper.later, wrapper.label = function, lambda: function(), "payments"
        return wrapper

    class Shop:
        @side_effect
        @with_shortcuts
        def pay(self): ...

    for pay in (Shop.pay, Shop().pay, logged(Shop.pay)):
        assert (hasattr(pay, "raw"), hasattr(pay, "later"), pay.label) == (False, False, "payments")
    with pytest.raises(durable.NoActiveRun):
        Shop().pay.__func__(Shop())
    cached = durable_step(functools.lru_cache(lambda: 1))
    assert (cached(), cached.cache_info().misses) == (1, 1)


@both_modes
def test_a_policy_with_no_end_retries_neither_a_suspension_nor_a_denial(journal, mode):
    endless = tenacity.retry(before=not_for_ever)
    pay = endless(approval_gate(mode.function("async def pay(): ...")))
    flow = endless(workflow(id="r", journal=journal)(mode.function("async def flow(): await pay()", pay=pay)))
    with pytest.raises(ApprovalPending):
        mode.finish(flow())
    journal.deny(journal.approvals()[0].id)
    with pytest.raises(durable.ApprovalDenied):
        mode.finish(flow())


def test_a_block_of_attempts_lets_a_suspension_pass(journal):
    with pytest.raises(durable.Waiting), journal.run("r"):
        for attempt in tenacity.Retrying(retry=tenacity.retry_always, before=not_for_ever):
            with attempt:
                durable.wait_for_signal("go")
    assert attempt.retry_state.attempt_number == 1


@both_modes
def test_a_policy_above_a_gate_does_not_retry_its_suspension(journal, mode):
    pay = RETRY(approval_gate(mode.function("async def pay(): ...")))
    with pytest.raises(ApprovalPending):
        mode.run(journal, "r", pay)
    assert pay.statistics["attempt_number"] == 1


def test_a_policy_that_names_a_suspension_may_poll_for_it(journal):
    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(durable.Waiting), after=lambda _: journal.signal("r", "go", 1)
    )
    @workflow(id="r", journal=journal)
    def flow():
        return durable.wait_for_signal("go")

    assert flow() == 1


@pytest.mark.parametrize("wrapper", [logged, unnamed, traced])
def test_an_async_function_behind_a_plain_wrapper_is_awaited(journal, wrapper):
    @side_effect(key="k")
    @wrapper
    async def notify():
        return durable.current().effect_key

    @durable_step
    @wrapper
    async def talk():
        yield 1

    @workflow(id="r", journal=journal)
    @wrapper
    async def flow():
        return await notify(), [chunk async for chunk in talk()]

    assert asyncio.run(flow()) == ("k", [1]) and journal.effect("k").state == "done"


def test_a_wrapper_that_runs_the_coroutine_itself_stays_sync(journal):
    def blocking(function):
        @functools.wraps(function)
        def wrapper():
            coroutine = function()
            return asyncio.run(coroutine)

        return wrapper

    @side_effect(key="k")
    @blocking
    async def notify():
        return "sent"

    with journal.run("r"):
        assert notify() == "sent"


def test_a_coroutine_that_could_not_be_foreseen_leaves_its_key_free(journal):
    async def notify(): ...

    hidden = side_effect(key="k")(functools.wraps(notify)(lambda: notify()))
    with pytest.raises(UsageError, match="async def"), journal.run("r"):
        hidden()
    assert journal.effect("k").state == "released"


class Searcher:
    def __init__(self, index):
        self.__durable_id__ = index

    @side_effect
    def search(self, word):
        return f"{self.__durable_id__}:{word}"

    @side_effect
    @traced
    async def asearch(self, word):
        return f"{self.__durable_id__}:{word}"


@both_modes
def test_a_method_is_copied_pickled_and_weakly_held_with_its_decorators(journal, mode):
    searcher = Searcher("docs")
    method = mode.pick(searcher.search, searcher.asearch)
    weak = weakref.WeakMethod(method)
    assert inspect.iscoroutinefunction(method) is mode.is_async and list(inspect.signature(method).parameters) == [
        "word"
    ]
    for same in (copy.copy(method), copy.deepcopy(method), pickle.loads(pickle.dumps(method)), weak()):
        assert mode.run(journal, "r", functools.partial(same, "a")) == "docs:a"
        with pytest.raises(durable.NoActiveRun):
            mode.finish(same("a"))
    del searcher, method, same
    gc.collect()
    assert weak() is None


@pytest.mark.parametrize("ours_is_above", [True, False])
def test_a_wrapt_decorator_is_told_its_instance(journal, ours_is_above):
    told = wrapt.decorator(lambda wrapped, instance, args, kwargs: (type(instance).__name__, wrapped(*args, **kwargs)))
    decorators = (durable_step, told) if ours_is_above else (told, durable_step)

    class Shop:
        def price(self, item):
            return item

        price = stacked(price, *decorators)

    with journal.run("r"):
        assert Shop().price(1) == Shop.price(Shop(), 1) == ("Shop", 1)


# Recovery

ACCOUNT = ContextVar("account", default="house")
WAITS = "async def settle(customer): return await wait('go'), ACCOUNT.get()"


def waiting(mode, source=WAITS):
    return mode.function(source, wait=durable.wait_for_signal, ACCOUNT=ACCOUNT)


def on_own_account(function):
    @functools.wraps(function)
    def wrapper(customer):
        ACCOUNT.set(customer)
        return function(customer)

    return wrapper


@wrapt.decorator
def on_own_account_by_wrapt(wrapped, instance, args, kwargs):
    ACCOUNT.set(args[0])
    return wrapped(*args, **kwargs)


@pytest.fixture(autouse=True)
def house_account():
    token = ACCOUNT.set("house")
    yield
    ACCOUNT.reset(token)


def recovered(journal, run_id):
    ACCOUNT.set("house")
    journal.signal(run_id, "go", 1)
    return [(report.outcome, report.detail) for report in journal.recover()]


@both_modes
@pytest.mark.parametrize("chooser", [on_own_account, on_own_account_by_wrapt])
@pytest.mark.parametrize("top", [lambda function: function, RETRY, unnamed], ids=["none", "tenacity", "no wraps"])
def test_recovery_goes_through_the_decorators_above_a_workflow(journal, mode, chooser, top):
    settle = top(chooser(workflow(id="{customer}", journal=journal)(waiting(mode))))
    with pytest.raises(durable.Waiting):
        mode.finish(settle("acme"))
    assert journal.check() == []
    assert recovered(journal, "acme") == [("succeeded", "")] and journal.result("acme") == (1, "acme")


@both_modes
def test_a_submitted_workflow_runs_under_its_decorators(journal, mode):
    settle = on_own_account(workflow(id="{customer}", journal=journal)(waiting(mode)))
    assert recovered(journal, journal.submit(settle, "acme")) == [("succeeded", "")]
    assert journal.result("acme") == (1, "acme")
    with pytest.raises(UsageError, match="would skip"):
        journal.submit(logged(settle), "other")


def test_a_method_is_recovered_through_its_decorators(journal):
    class Books:
        __durable_id__ = "books"

        @on_own_account_by_wrapt
        @workflow(id="{customer}", journal=journal, name="books")
        def settle(self, customer):
            return ACCOUNT.get()

    durable.provide("self", Books, only="books")
    assert journal.resume(journal.submit(Books().settle, "acme")) == "acme"


@both_modes
def test_a_decorator_that_would_change_the_stored_input_needs_the_caller(journal, mode):
    def in_cents(function):
        return functools.wraps(function)(lambda customer, amount: function(customer, amount * 100))

    settle = in_cents(workflow(id="{customer}", journal=journal)(waiting(mode, WAITS.replace("r)", "r, amount)"))))
    with pytest.raises(durable.Waiting):
        mode.finish(settle("acme", 5))
    [(outcome, detail)] = recovered(journal, "acme")
    assert outcome == "needs caller" and "stored input" in detail
    assert mode.finish(settle("acme", 5)) == (1, "house")


def test_a_decorator_above_may_supply_an_ignored_argument_and_cannot_hide_a_suspension(journal):
    def with_session(function):
        @functools.wraps(function)
        def wrapper(customer):
            try:
                return function(customer, session="open")
            except durable.Suspended:
                return "later"

        return wrapper

    @with_session
    @workflow(id="{customer}", journal=journal, ignore="session")
    def settle(customer, session):
        return session, durable.wait_for_signal("go"), durable.wait_for_signal("go")

    assert settle("acme") == "later"
    assert [recovered(journal, "acme")[0][0] for _ in range(2)] == ["suspended", "succeeded"]
    assert journal.result("acme") == ("open", 1, 1)


def test_a_workflow_under_a_gate_cannot_be_submitted_past_it(journal):
    gated = approval_gate(workflow(id="r", journal=journal)(lambda: None))
    with pytest.raises(UsageError):
        journal.submit(gated)


def test_an_object_above_a_workflow_is_never_skipped(journal):
    class Command:
        def __init__(self, function):
            self.function = function

    @Command
    @workflow(id="r", journal=journal)
    def settle():
        durable.wait_for_signal("go")

    with pytest.raises(durable.Waiting):
        settle.function()
    assert recovered(journal, "r")[0][0] == "needs caller"


@both_modes
def test_recovery_passes_keywords_as_keywords(journal, mode):
    body = waiting(mode, "async def ship(order, to, express=False, note=None): return await wait('go'), to, express")
    ship = workflow(id="{order}", journal=journal)(options_by_keyword(body))
    with pytest.raises(durable.Waiting):
        mode.finish(ship("A", to="Oslo", express=True))
    assert recovered(journal, "A") == [("succeeded", "")] and journal.result("A") == (1, "Oslo", True)


@both_modes
def test_an_amendment_passes_keywords_as_keywords(journal, mode):
    body = mode.function("async def ship(order, to, express=False): return to, express")
    ship = approval_gate(options_by_keyword(body))
    with pytest.raises(ApprovalPending):
        mode.run(journal, "r", lambda: ship("A", to="Oslo"))
    approve(journal, set={"express": True})
    assert mode.run(journal, "r", lambda: ship("A", to="Oslo")) == ("Oslo", True)


def with_payer(function):
    @functools.wraps(function)
    def wrapper(*args, payer="house", **kwargs):
        ACCOUNT.set(payer)
        return function(*args, **kwargs)

    return wrapper


def with_payer_and_no_wraps(function):
    def wrapper(customer, payer="house"):
        ACCOUNT.set(payer)
        return function(customer)

    return wrapper


@wrapt.decorator
def with_payer_by_wrapt(wrapped, instance, args, kwargs):
    ACCOUNT.set(kwargs.pop("payer", "house"))
    return wrapped(*args, **kwargs)


@both_modes
@pytest.mark.parametrize("chooser", [with_payer, with_payer_and_no_wraps, with_payer_by_wrapt])
@pytest.mark.parametrize("top", [lambda function: function, logged, unnamed], ids=["none", "plain", "no wraps"])
def test_a_decorator_above_with_a_parameter_of_its_own_needs_the_caller(journal, mode, chooser, top):
    settle = top(chooser(workflow(id="{customer}", journal=journal)(waiting(mode))))
    with pytest.raises(durable.Waiting):
        mode.finish(settle("A", payer="acme"))
    [(outcome, detail)] = recovered(journal, "A")
    assert outcome == "needs caller" and "'payer'" in detail
    assert mode.finish(settle("A", payer="acme")) == (1, "acme")
    with pytest.raises(UsageError, match=r"'payer'|Only a @workflow"):
        journal.submit(settle, "B")


def test_a_decorator_above_may_have_its_own_name_for_a_parameter(journal):
    settle = on_own_account(workflow(id="{who}", journal=journal)(lambda who: ACCOUNT.get()))
    assert journal.resume(journal.submit(settle, "acme")) == "acme"
