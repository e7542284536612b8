"""The names and tags of streams, which are part of the stored format."""

from __future__ import annotations

import hashlib
import shlex

from durable._errors import UsageError
from durable._platform import WINDOWS, windows_word

RUN = "run/"
KEY = "key/"
APPROVAL = "approval/"
GRANT = "grant/"
BUDGET = "budget/"
SIGNAL = "signal/"
PRUNED = "pruned/"
SUBMITTED = "submitted/"
IMPORT = "import"
INDEX = "index/"
"""Starts every stream that holds only hints, which can be built again from the others."""
WAKE_INDEX = INDEX + "wake/"
NOTICE = "notice/"
"""Starts the name of the lease under which the hooks are told of a run."""
UNDO = "undo:"
"""Starts the key of the undo of a key."""

OPEN_KEYS = "key/open"
PENDING_APPROVALS = "approval/pending/"
LIVE_GRANTS = "grant/live/"
EXTENDED_APPROVALS = PENDING_APPROVALS + "extended/"
"""Pending, with an expiry that its run's alarm may not have yet."""
NEWS = "news"
"""The tag of a signal, an approval or a key whose latest record may have ended a wait."""
ALARMS = "alarm/"

ID_LIMIT = 512
KEY_LIMIT = 1024
NAMESPACE_LIMIT = 200
_FAR_FUTURE = 10**17


def run_tag(status: str, created: float) -> str:
    """Sorts the newest run of a status first."""
    return f"{RUN}{status}/{_FAR_FUTURE - int(created * 1e6):018d}"


def created_in(tag: str) -> float:
    """The time that a `run_tag` was made from."""
    return (_FAR_FUTURE - int(tag.rpartition("/")[2])) / 1e6


def approval_tag(created: float, expires: float | None, under: str = PENDING_APPROVALS) -> str:
    return f"{under}{micros(created)}x{_FAR_FUTURE if expires is None else int(expires)}"


def times_in(tag: str) -> tuple[str, str]:
    """The digits of the creation and the expiry in an `approval_tag`. One of format 1 has no expiry in it."""
    created, _, expires = tag.rpartition("/")[2].partition("x")
    return created, expires


def micros(unix: float) -> str:
    return f"{int(unix * 1e6):018d}"


def alarm_tag(due: float) -> str:
    """Sorts the earliest first."""
    return f"{ALARMS}{int(min(max(due * 1e6, 0), _FAR_FUTURE)):018d}"


def watch_tag(watched: str) -> str:
    return f"watch/{short_hash(watched)}"


def alarm_of(run_id: str) -> str:
    return f"{WAKE_INDEX}{len(run_id)}/{run_id}/alarm"


def watch_of(run_id: str, watched: str) -> str:
    return f"{WAKE_INDEX}{len(run_id)}/{run_id}/{short_hash(watched)}"


def grant_tag(name: str, scope: str) -> str:
    return LIVE_GRANTS + short_hash(name, scope)


def signals_of(run_id: str) -> str:
    """The prefix of a run's signal streams. The length keeps one run's prefix from matching another's."""
    return f"{SIGNAL}{len(run_id)}/{run_id}/"


def run_in(stream: str) -> str:
    """The run that a stream of signals, or of an index, belongs to."""
    length, _, rest = stream.removeprefix(INDEX).partition("/")[2].partition("/")
    return rest[: int(length)] if length.isdecimal() else ""


def signal_pointers_of(run_id: str) -> str:
    return INDEX + signals_of(run_id)


def signal_pointer(signals: str, signal_id: str) -> str:
    """The stream that says where in the stream `signals` to look for this id."""
    return f"{INDEX}{signals}/{short_hash(signal_id)}"


def short_hash(*parts: str) -> str:
    return hashlib.sha256("".join(f"{len(part)}:{part}" for part in parts).encode()).hexdigest()[:16]


def checked(text: object, what: str, limit: int = ID_LIMIT) -> str:
    """`text`, if it can name something."""
    if not isinstance(text, str) or not text.strip():
        raise UsageError(f"The {what} must be text that is not empty, but it is {text!r:.80}.")
    if len(text) > limit:
        raise UsageError(f"The {what} has {len(text):,} characters, and the limit is {limit:,}. Use a hash of it.")
    if text != storable(text):
        raise UsageError(f"The {what} {text!r} holds a lone surrogate, which is not text. Decode its bytes properly.")
    return str.__str__(text)


def storable(text: str) -> str:
    """Free text as UTF-8 can hold it."""
    return text.encode(errors="backslashreplace").decode()


def shell(text: str) -> str:
    """`text` as one word of a command that a message suggests, with nothing in it that a terminal would obey."""
    if WINDOWS:
        return windows_word(text)
    if text.isprintable():
        return shlex.quote(text)
    return (
        "$'"
        + "".join(chr(byte) if chr(byte).isalnum() and byte < 128 else f"\\x{byte:02x}" for byte in text.encode())
        + "'"
    )
