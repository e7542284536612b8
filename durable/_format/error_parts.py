"""The objects that errors carry and that have no stored form elsewhere: HTTP messages, and a retry's last attempt.

A request keeps only its method and address, since the rest is where credentials travel. Stored data names a form in
the table here, and each form uses only a library that is already loaded.
"""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from durable._format.classes import Refused
from durable._format.credentials import masked, masked_value

_HTTPX = ("httpx", "httpx2")
_CREDENTIALS = ("set-cookie", "cookie", "authorization")
_ENCODING = ("content-encoding", "content-length", "transfer-encoding")
_LONGEST_BODY = 16 * 2**20


class _Form(NamedTuple):
    tag: str
    """Its second word is the module that `build` is given."""
    take_apart: Callable[[Any], object]
    build: Callable[[Any, Any], object]


class _Body(io.BytesIO):
    """That of an error of urllib, once it has been taken off the socket."""


def take_apart(value: object, *, for_digest: bool) -> tuple[str, object] | None:
    """The tag and the data. Digests never change, and they cover the messages of httpx alone."""
    library, name = _kind(value)
    form = _FORMS.get((library, name))
    if form is None or (for_digest and library not in _HTTPX):
        return None
    return form.tag, form.take_apart(value)


def build(tag: str, data: Any) -> object:
    module = tag.partition(" ")[2]
    if module not in sys.modules:
        raise Refused(f"needs the library {module!r}, which is not loaded. Import it before the run")
    return TAGS[tag].build(sys.modules[module], data)


def prepare(error: Any) -> None:
    """Make the parts of a live error read as its record will."""
    if _is_urllib_error(error) and not isinstance(vars(error).get("fp"), _Body):
        with suppress(Exception):  # Its body is still on the socket, where it can be read only once.
            error.fp = _Body(masked_value(error.fp.read(_LONGEST_BODY)))
            reopen(error)
    response = vars(error).get("response")
    if _kind(response) in _FORMS and type(body := getattr(response, "_content", None)) is bytes:
        vars(response)["_content"] = masked_value(body)
        vars(response).pop("_text", None)  # httpx keeps what it has decoded.
    request = vars(error).get("request_info")
    if isinstance(request, getattr(sys.modules.get("aiohttp"), "RequestInfo", ())):
        error.request_info = build("request aiohttp", _aiohttp_request(request))
        error.args = tuple(error.request_info if item is request else item for item in error.args)


def reopen(error: Any) -> None:
    """An error of urllib is a file too, which passes what it lacks on to its response."""
    if _is_urllib_error(error) and isinstance(body := vars(error).get("fp"), _Body):
        for name in [name for name, item in vars(error).items() if callable(item) and hasattr(body, name)]:
            delattr(error, name)  # It keeps each method of the response that it has used.
        sys.modules["urllib.response"].addinfourl.__init__(error, body, error.hdrs, error.filename, error.code)
        if hasattr(error.hdrs, "items"):
            vars(body).update(getheader=error.hdrs.get, getheaders=error.hdrs.items)


def _kind(value: object) -> tuple[str, str]:
    return str(type(value).__module__).partition(".")[0], type(value).__name__


def _is_urllib_error(error: object) -> bool:
    return isinstance(error, getattr(sys.modules.get("urllib.error"), "HTTPError", ()))


def _headers(pairs: Iterable[tuple[Any, Any]], dropped: tuple[str, ...] = ()) -> list[tuple[str, Any]]:
    return [(str(name), value) for name, value in pairs if str(name).lower() not in _CREDENTIALS + dropped]


def _httpx_forms(library: str) -> dict[tuple[str, str], _Form]:
    return {
        (library, "Request"): _Form(
            f"request {library}",
            lambda request: [request.method, str(request.url.copy_with(query=None, userinfo=b""))],
            lambda httpx, data: httpx.Request(data[0], data[1]),
        ),
        # The body is kept decoded, so the headers that describe its encoding no longer hold.
        (library, "Headers"): _Form(
            f"headers {library}",
            lambda headers: _headers(headers.multi_items(), _ENCODING),
            lambda httpx, data: httpx.Headers(data),
        ),
        (library, "Response"): _Form(
            f"response {library}",
            lambda reply: [reply.status_code, reply.headers, vars(reply).get("_content"), reply._request],
            lambda httpx, data: httpx.Response(data[0], headers=data[1], content=data[2], request=data[3]),
        ),
    }


def _address(url: str | None) -> str | None:
    return url and url.partition("?")[0]


def _requests_request(requests: Any, data: Any) -> object:
    request = requests.PreparedRequest()
    request.method, request.url = data
    request.prepare_headers({})
    return request


_RESPONSE_FIELDS = ("status_code", "reason", "headers", "encoding", "elapsed", "request", "history", "_content", "raw")


def _requests_response_fields(response: Any) -> object:
    """`raw` has no stored form. It is listed so that a body which was never read fails, and does not read as empty."""
    return {name: getattr(response, name) for name in _RESPONSE_FIELDS} | {"url": _address(response.url)}


def _requests_response(requests: Any, data: dict[str, Any]) -> object:
    response = requests.Response()
    vars(response).update({name: data[name] for name in (*_RESPONSE_FIELDS, "url")})
    response._content_consumed = data["_content"] is not False
    return response


def _message(client: Any, pairs: list[tuple[str, str]]) -> object:
    message = client.HTTPMessage()
    for name, value in pairs:
        message[name] = value
    return message


def _aiohttp_request(request: Any) -> list[str]:
    """The error's text quotes the query, so here that is masked and not dropped."""
    return [request.method, masked(str(request.url)), masked(str(request.real_url))]


def _aiohttp_request_info(aiohttp: Any, data: list[str]) -> object:
    url, real_url = (sys.modules["yarl"].URL(text, encoded=True) for text in data[1:])
    return aiohttp.RequestInfo(url, data[0], build("headers multidict", []), real_url)


def _attempt(future: Any) -> object:
    return [future.attempt_number, future.exception(0) if future.failed else future.result(0), future.failed]


_FORMS = {
    **_httpx_forms("httpx"),
    **_httpx_forms("httpx2"),
    ("requests", "PreparedRequest"): _Form(
        "request requests", lambda request: [request.method, _address(request.url)], _requests_request
    ),
    ("requests", "Response"): _Form("response requests", _requests_response_fields, _requests_response),
    ("requests", "CaseInsensitiveDict"): _Form(
        "headers requests",
        lambda headers: _headers(headers.items()),
        lambda requests, data: requests.structures.CaseInsensitiveDict(data),
    ),
    ("http", "HTTPMessage"): _Form("headers http.client", lambda headers: _headers(headers.items()), _message),
    ("durable", "_Body"): _Form(
        "body io", lambda body: b"" if body.closed else body.getvalue(), lambda _, data: _Body(data)
    ),
    ("aiohttp", "RequestInfo"): _Form("request aiohttp", _aiohttp_request, _aiohttp_request_info),
    ("multidict", "CIMultiDictProxy"): _Form(
        "headers multidict",
        lambda headers: _headers(headers.items()),
        lambda multidict, data: multidict.CIMultiDictProxy(multidict.CIMultiDict(data)),
    ),
    ("tenacity", "Future"): _Form(
        "attempt tenacity", _attempt, lambda tenacity, data: tenacity.Future.construct(*data)
    ),
}
TAGS = {form.tag: form for form in _FORMS.values()}
