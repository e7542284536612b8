"""Telling a new tenant from a known one whose name came with a line end, a space or quotes.

Any name makes a new, empty namespace, where every key is free. So a padded name opens only a history that it already
has, and a clean name does not start afresh beside a padded one.
"""

from __future__ import annotations

import unicodedata

from durable._errors import UsageError
from durable._journal.receipt import has_history
from durable.store import Store

_PADDING = ("Zs", "Zl", "Zp", "Cc", "Cf", "Pi", "Pf")


def require_meant(store: Store, namespace: str) -> None:
    is_padded, is_used = namespace != _unpadded(namespace), has_history(store)
    if is_used and not is_padded:
        return
    if is_padded and not is_used:
        raise UsageError(
            f"The namespace {namespace!r} starts or ends with a space, a quote or an invisible character, so it would "
            f"be a new, empty one. Write {_unpadded(namespace)!r}."
        )
    for other in store.namespaces():
        if other == namespace or _meaning(other) != _meaning(namespace):
            continue
        if is_used:
            raise UsageError(
                f"{store.location} has both the namespaces {namespace!a} and {other!a}, each with its own keys. To go "
                "on with the first, copy it to a journal of its own: durable migrate --namespace"
            )
        raise UsageError(
            f"{store.location} has no namespace {namespace!a}, but it has {other!a}, whose keys a new one would lack. "
            "Give that name exactly."
        )


def _unpadded(name: str) -> str:
    padding = "".join(each for each in name if unicodedata.category(each) in _PADDING)
    return name.strip(padding + "\"'")


def _meaning(name: str) -> str:
    return unicodedata.normalize("NFC", _unpadded(name))
