"""How long an error asks its caller to wait.

The text comes from a server, so whatever cannot be read asks for nothing, and the backoff stands.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import Any

from durable._format.durations import seconds

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_LONGEST_TEXT = 500


def asked_by(error: BaseException, now: float, handling: BaseException | None) -> float | None:
    """In seconds. `handling` is what the caller was already handling, which may be another provider's refusal."""
    for each in _with_causes(error, handling):
        headers = _headers(each)
        if (milliseconds := _number(headers.get("retry-after-ms", ""))) is not None:
            return milliseconds / 1000
        if (asked := as_seconds(headers.get("retry-after"), now)) is not None:
            return asked
    return None


def as_seconds(value: object, now: float) -> float | None:
    """The wait that a length of time or a moment stands for. One that has passed is below zero."""
    match value:
        case str():
            return _from_text(value, now)
        case timedelta():
            return value.total_seconds()
        case datetime():
            return value.timestamp() - now
        case int() | float() if not isinstance(value, bool):
            return None if math.isnan(value) else value
    return None


def _from_text(text: str, now: float) -> float | None:
    from email.utils import parsedate_to_datetime

    text = text.strip().strip('"')
    if (number := _number(text)) is not None or len(text) > _LONGEST_TEXT:
        return number
    for read in (parsedate_to_datetime, datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            moment = read(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - now
    with suppress(ValueError):
        return seconds(text)
    return None


def _number(text: str) -> float | None:
    """A header that was sent twice arrives joined by a comma, and then the larger counts."""
    parts = [part.strip() for part in text.split(",")]
    if len(text) > _LONGEST_TEXT or not all(map(_NUMBER.fullmatch, parts)):
        return None
    largest = max(map(float, parts))
    return largest if largest >= 0 else None


def _with_causes(error: BaseException, handling: BaseException | None) -> Iterator[BaseException]:
    """Frameworks raise their own errors from the client's, and task groups raise them in a group."""
    pending: list[BaseException | None] = [error]
    seen = {id(None), id(handling)} - {id(error)}
    while pending:
        if id(each := pending.pop(0)) not in seen:
            assert each is not None
            seen.add(id(each))
            yield each
            pending += [each.__cause__, each.__context__]
            pending += each.exceptions if isinstance(each, BaseExceptionGroup) else ()


def _headers(error: Any) -> dict[str, str]:
    """By lower-case name. The model SDKs, httpx and requests have them on a response; aiohttp and urllib have not."""
    found: dict[str, str] = {}
    for place in (attrgetter("headers"), _of_response):
        with suppress(Exception):  # Any class may have an attribute of that name, and mean something else by it.
            for name, value in place(error).items():
                lower, text = str(name).lower(), str(value)
                is_repeat = _number(found.get(lower, "")) is not None and _number(text) is not None
                found[lower] = f"{found[lower]},{text}" if is_repeat else text
    return found


def _of_response(error: Any) -> Any:
    response = error.response  # That of botocore is a dict.
    return response["ResponseMetadata"]["HTTPHeaders"] if isinstance(response, Mapping) else response.headers
