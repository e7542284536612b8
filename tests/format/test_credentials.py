"""No credential in an error reaches the journal, a log or the command's output."""

import base64
import json
from contextlib import suppress
from dataclasses import dataclass

import httpx
import pydantic
import pytest

import durable
from durable._format import codec, identity
from durable._format.credentials import masked

KEY = "made0up1key2value3"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Authorization: Bearer abc", "Authorization: Bearer ***"),
        (f"Authorization: {KEY}", "Authorization: ***"),
        ("{'Authorization': 'Token a b', 'Accept': 'x'}", "{'Authorization': '***', 'Accept': 'x'}"),
        (f"[(b'x-api-key', b'{KEY}')]", "[(b'x-api-key', b'***')]"),
        ("Illegal header value b'abc\\n'", "Illegal header value b'***'"),
        ("Cookie: a=1; b=2\nHost: h", "Cookie: ***\nHost: h"),
        ("for url 'https://h/a?q=tea&key=abc'", "for url 'https://h/a?q=tea&key=***'"),
        (f"with url: /v1?k={KEY} (Caused", "with url: /v1?k=*** (Caused"),
        ("/a?key=ORD-2026-000123&k=a1b2-c3d4-e5f6&j=xKqPzR-48213-mWvB", "/a?key=***&k=***&j=***"),
        ("postgres://ann:p@ss@db/x redis://:p/w@db", "postgres://***@db/x redis://***@db"),
        ("https://api.telegram.org/bot12:AbC/send", "https://api.telegram.org/bot***"),
        ("host=db password=tea user=ann", "host=db password=*** user=ann"),
        ('{"client_secret": "a\\"b", "n": 1}', '{"client_secret": "***", "n": 1}'),
        (f"sh -c 'deploy --api-token {KEY} --now'", "sh -c 'deploy --api-token *** --now'"),
        (f"Command '['deploy', '--password', '{KEY}']'", "Command '['deploy', '--password', '***']'"),
        (f"Incorrect key sk-{KEY}.", "Incorrect key ***."),
    ],
)
def test_a_credential_is_masked_and_the_rest_is_kept(text, expected):
    assert masked(text) == masked(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Invalid password: too short",
        "Unexpected token: '}' with max_tokens=100",
        "--password is required",
        "Basic authentication failed",
        "missing 'api_key', 'region'",
        "The key 'refund:0123456789abcdef' is unknown",
        "http://h:80/users/ann@example.com?page=2",
        "https://shop.test/confirm?order=ORD-2026-000123&model=claude-sonnet-4-20250514",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert masked(text) == text


@dataclass
class Config:
    api_key: str


class Settings(pydantic.BaseModel, hide_input_in_errors=True):
    word: pydantic.SecretStr
    region: str


def in_url():
    httpx.Response(429, request=httpx.Request("GET", f"http://127.0.0.1/?api_key={KEY}")).raise_for_status()


def in_parts():
    error = RuntimeError("failed", Config(KEY), {"Authorization": KEY}, f"Bearer {KEY}".encode())
    error.password, error.headers = KEY, httpx.Headers({"x-goog-api-key": KEY})
    raise error


def in_cause():
    raise ExceptionGroup("failed", [OSError(2, "gone", f"ftp://ann:{KEY}@h")]) from ValueError(f"Bearer {KEY}")


def hidden_input():
    Settings(word=KEY)


FAILURES = [in_url, in_parts, in_cause, hidden_input]


@pytest.mark.parametrize("body", FAILURES)
def test_neither_a_step_nor_an_effect_nor_a_hook_leaks_one(journal, caplog, body):
    effect = durable.side_effect(body, key="k", reconcile=lambda: body())
    for call in (durable.durable_step(body), effect, effect):
        with suppress(Exception), journal.run(str(call is effect)):
            call()
    journal.on_wake(lambda run_id: body())
    journal.signal("True", "go")
    stored = json.dumps([journal.export("False"), journal.export("True")])
    assert journal.info("False").status == "failed"
    assert "reconcile failed" in caplog.text and "hook failed" in caplog.text and "Traceback" in caplog.text
    assert KEY not in stored + caplog.text
    assert base64.b64encode(f"Bearer {KEY}".encode()).decode() not in stored


@pytest.mark.parametrize("body", [in_url, hidden_input])
def test_a_run_that_passes_an_errors_text_on_still_replays(journal, body):
    seen = []
    for _ in range(2):
        with pytest.raises(durable.Waiting), journal.run("r"):
            try:
                durable.durable_step(body)()
            except Exception as error:
                seen.append(str(error))
            durable.durable_step(lambda text: None)(seen[-1])
            durable.wait_for_signal("go")
    assert seen[0] == seen[1] and KEY not in seen[0]


def test_the_value_of_a_secret_variable_is_masked_anywhere(monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", KEY)
    assert masked(f"https://h/v3/{KEY}/blocks") == "https://h/v3/***/blocks"


def test_results_and_digests_are_not_masked():
    assert codec.decode(codec.encode({"password": KEY})) == {"password": KEY}
    assert identity.digest(ValueError("password=a")) != identity.digest(ValueError("password=b"))


@pytest.mark.timeout(20)
def test_a_long_and_repetitive_message_is_masked_in_linear_time():
    for piece in ("authorization: ", "?a", "://a:", "password='", "eyJ", "x-", "Bearer ", "-", " --a"):
        masked(piece * 50_000)
