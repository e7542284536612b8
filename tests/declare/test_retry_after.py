"""The wait that an error asks for, from real clients behind real HTTP."""

import json
import urllib.error
import urllib.request
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from durable import Journal, Retry, UsageError, durable_step
from tests.support.clocks import SetClock
from tests.support.model_server import ModelServer, Reply
from tests.support.modes import Mode

ASKED = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
BACKOFF = 0.5
# For each client: its module, the error, and the body of a function that sends one request.
CLIENTS = {
    "openai": ("openai", "RateLimitError", "lib.OpenAI(**sdk).chat.completions.create(**ASKED)"),
    "async openai": ("openai", "RateLimitError", "await lib.AsyncOpenAI(**sdk).chat.completions.create(**ASKED)"),
    "anthropic": ("anthropic", "RateLimitError", "lib.Anthropic(**sdk).messages.create(**ASKED)"),
    "async anthropic": ("anthropic", "RateLimitError", "await lib.AsyncAnthropic(**sdk).messages.create(**ASKED)"),
    "httpx": ("httpx", "HTTPStatusError", "lib.post(url, json=ASKED).raise_for_status()"),
    "requests": ("requests", "HTTPError", "lib.post(url, json=ASKED).raise_for_status()"),
    "urllib": ("urllib.request", "HTTPError", "lib.urlopen(url, json.dumps(ASKED).encode()).close()"),
    "async aiohttp": (
        "aiohttp",
        "ClientResponseError",
        "async with lib.request('POST', url, json=ASKED, raise_for_status=True): pass",
    ),
}


def pauses(function, on, mode=None, **options):
    clock = SetClock()
    retry = Retry(on, **{"attempts": 2, "initial": BACKOFF, "jitter": 0, "maximum": "1h"} | options)
    step = durable_step(name="ask", retry=retry)(function)
    (mode or Mode(False)).run(Journal("memory://", clock=clock), "r", step)
    return clock.pauses


@pytest.mark.parametrize("client", CLIENTS)
def test_each_client_waits_as_the_server_asks(client):
    module, error, send = CLIENTS[client]
    lib, mode = pytest.importorskip(module), Mode(client.startswith("async"))
    refusals = [
        [("Retry-After", "Mon, 04 Jan 2027 12:01:30 GMT")],
        [("RETRY-AFTER", 7)],
        [("retry-after", 3), ("retry-after-ms", 2500)],
        [("Retry-After", 20), ("Retry-After", 5)],
        [],
    ]
    replies = iter([*(Reply("Slow down.", status=429, headers=each) for each in refusals), "Hello."])
    with ModelServer(lambda request: next(replies)) as server:
        sdk = {"base_url": server.openai_url if module == "openai" else server.url, "api_key": "t", "max_retries": 0}
        names = {"lib": lib, "sdk": sdk, "url": f"{server.url}/messages", "ASKED": ASKED, "json": json}
        ask = mode.function(f"\nasync def ask():\n    {send}", **names)
        assert pauses(ask, getattr(lib, error), mode, attempts=6, initial=0.125) == [90, 7, 2.5, 20, 2]
        assert len(server.requests) == 6


def refusal(**headers):
    return urllib.error.HTTPError(
        "http://127.0.0.1/", 429, "", {k.replace("_", "-"): v for k, v in headers.items()}, None
    )


def once(error):
    errors = [error]

    def ask():
        if errors:
            raise errors.pop()

    return ask


@pytest.mark.parametrize(
    ("value", "wait"),
    [
        *((text, 2) for text in ("2", " 2 ", "2.0", "+2", '"2"', "02", "2s", "1, 2", 2)),
        ("Monday, 04-Jan-27 12:00:09 GMT", 9),
        ("Mon Jan  4 12:00:09 2027", 9),
        ("Mon, 04 Jan 2027 13:00:09 +0100", 9),
        ("2027-01-04T12:00:09Z", 9),
        *((text, 3600) for text in ("86400", "1e999", "9" * 400, "Fri, 31 Dec 9999 23:59:59 GMT")),
        *((text, BACKOFF) for text in ("0", "0.1", "-5", "", "soon", "nan", "inf", "1_0", "²", "9" * 10**6, None)),
        ("Mon, 04 Jan 2027 11:00:00 GMT", BACKOFF),
        ("Mon, 99 Jan 2027 12:00:09 GMT", BACKOFF),
    ],
    ids=lambda value: str(value)[:32],
)
def test_an_odd_header_is_read_or_ignored_and_never_passes_the_maximum(value, wait):
    assert pauses(once(refusal(Retry_After=value)), OSError) == [wait]


def test_milliseconds_that_cannot_be_read_give_way_to_seconds():
    assert pauses(once(refusal(Retry_After="4", retry_after_ms="soon")), OSError) == [4]


def test_the_header_is_found_under_other_errors_and_other_shapes_do_no_harm():
    def error(**attributes):
        made = RuntimeError()
        for name, value in attributes.items():
            setattr(made, name, value)
        return made

    asked = refusal(Retry_After="4")
    boto = {"ResponseMetadata": {"HTTPHeaders": {"retry-after": "4"}}}
    for found in (error(__cause__=asked), error(__context__=asked), ExceptionGroup("", [asked]), error(response=boto)):
        assert pauses(once(found), Exception) == [4]
    for odd in (error(headers=7), error(response="text"), error(response=SimpleNamespace(headers=None))):
        assert pauses(once(odd), Exception) == [BACKOFF]


def test_a_fallback_does_not_wait_for_the_provider_that_it_stands_in_for():
    try:
        raise refusal(Retry_After="600")
    except OSError:
        assert pauses(once(KeyError()), KeyError) == [BACKOFF]


@pytest.mark.parametrize(
    ("answer", "wait", "warns"),
    [
        *((each, 90, False) for each in (90, "90", "1m30s", timedelta(seconds=90), "2027-01-04T12:01:30Z")),
        (datetime(2027, 1, 4, 12, 1, 30, tzinfo=UTC), 90, False),
        *((each, BACKOFF, False) for each in (0, -3)),
        (float("inf"), 3600, False),
        (None, 4, False),
        *((each, 4, True) for each in ("soon", float("nan"), True, [], KeyError("x-reset"))),
    ],
    ids=str,
)
def test_after_reads_another_convention_and_falls_back_on_the_header(answer, wait, warns, caplog):
    def after(error):
        assert error.code == 429
        if isinstance(answer, Exception):
            raise answer
        return answer

    assert pauses(once(refusal(Retry_After="4")), OSError, after=after) == [wait]
    assert ("Retry(after=) of ask" in caplog.text) == warns


def test_an_error_that_ends_the_call_keeps_its_context():
    def ask():
        try:
            raise KeyError
        except KeyError:
            raise OSError  # noqa: B904

    try:
        raise ValueError
    except ValueError:
        with pytest.raises(OSError) as raised:
            pauses(ask, OSError)
    assert type(raised.value.__context__) is KeyError


async def later(error): ...


@pytest.mark.parametrize("options", [{"after": 5}, {"after": later}, {"suspend_after": "30"}, {"suspend_after": -1}])
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Retry(OSError, **options)
