"""Reading a PostgreSQL URL, as libpq and SQLAlchemy spell it.

A password with a stray `/`, `@` or `&` spills into the parts after it, and libpq quotes those parts in its errors. So
the URL is taken apart here, no refusal quotes any of it, and libpq is given only parts that have been checked.
"""

from __future__ import annotations

import re
from urllib.parse import quote, unquote

from psycopg import pq

from durable._errors import StoreError

_URL = re.compile(
    r"[^:]+://(?:(?P<user>(?:(?!\?\w+=)[^/])*)@)?(?P<hosts>[^@/?]*)(?:/(?P<database>[^@/?]*)/?)?(?:\?(?P<options>.*))?"
)
_HOST = re.compile(r"(?:\[(?P<bracketed>[^]]+)\]|(?P<plain>[^:]*))(?::(?P<port>[0-9]*))?")
_SECRETS = ("password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key")
_DEFAULTS = {
    "connect_timeout": "4",
    "fallback_application_name": "durable",
    # A host that has vanished then shows as a broken connection, which is tried again elsewhere.
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
}


class Address:
    def __init__(self, url: str) -> None:
        parts = _URL.fullmatch(url)
        if not parts:
            raise _malformed()
        user, _, password = (parts["user"] or "").partition(":")
        given = {"user": _decoded(user), "password": _decoded(password), "dbname": _decoded(parts["database"] or "")}
        given |= _hosts(parts["hosts"]) | _options(parts["options"] or "")
        given = {name: value for name, value in given.items() if value}
        # After the wrong separator, a password is part of the value before it, which an error may quote.
        has_spilled = any("password=" in value.lower() for name, value in given.items() if name not in _SECRETS)
        if has_spilled or not re.fullmatch(r"[0-9,]*", given.get("port", "")):
            raise _malformed()
        self.pool_size = int(_number(given, "pool_size", "10", r"[2-9]|[1-9][0-9]{1,3}", "a whole number from 2 up"))
        self.timeout = float(_number(given, "timeout", "30", r"(?=.*[1-9])[0-9]{1,5}(\.[0-9]+)?", "seconds above 0"))
        self.location = _location(given)
        self._secrets = [given[name] for name in _SECRETS if name in given]
        # A standby may lag, and would then show a live sender as one that has let go.
        wanted = "read-write" if given.get("target_session_attrs") == "read-write" else "primary"
        self.parameters = _DEFAULTS | given | {"target_session_attrs": wanted, "client_encoding": "UTF8"}

    def masked(self, text: str) -> str:
        for secret in self._secrets:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return text


def _hosts(text: str) -> dict[str, str]:
    hosts, ports = [], []
    for entry in text.split(","):
        if not (parts := _HOST.fullmatch(entry)):
            raise _malformed()
        hosts.append(_decoded(parts["bracketed"] or parts["plain"]))
        ports.append(parts["port"] or "")
    return {"host": ",".join(hosts), "port": ",".join(ports) if any(ports) else ""}


def _options(query: str) -> dict[str, str]:
    known = {option.keyword.decode() for option in pq.Conninfo.get_defaults()} | {"pool_size", "timeout"}
    options: dict[str, str] = {}
    hosts = []
    for pair in filter(None, query.split("&")):
        name, equals, value = pair.partition("=")
        if name == "ssl":  # As JDBC and asyncpg spell it.
            name, value = "sslmode", {"true": "require", "false": "disable"}.get(value, value)
        if not equals or name not in known:
            if not (equals and name.isidentifier()) or "@" in query or options.keys() & _SECRETS:
                raise _malformed()
            raise StoreError(f"The PostgreSQL URL has the option {name!r}, which libpq does not know. Remove it.")
        options[name] = _decoded(value)
        if name == "host":
            hosts.append(options[name])
    if any(re.fullmatch(r"[^:]+:[0-9]+", host) for host in hosts):  # SQLAlchemy's `host=a:5432&host=b:5432`.
        return options | _hosts(",".join(hosts))
    return options | ({"host": ",".join(hosts)} if hosts else {})


def _decoded(text: str) -> str:
    decoded = unquote(text)
    if re.search(r"%(?![0-9A-Fa-f]{2})", text) or re.search("[\0\ud800-\udfff\ufffd]", decoded):
        raise _malformed()
    return decoded


def _number(given: dict[str, str], name: str, default: str, pattern: str, wanted: str) -> str:
    text = given.pop(name, default)
    if not re.fullmatch(pattern, text):
        raise StoreError(f"In the PostgreSQL URL, {name} must be {wanted}, such as {name}={default}.")
    return text


def _location(given: dict[str, str]) -> str:
    hosts, ports = given.get("host", given.get("hostaddr", "")).split(","), given.get("port", "").split(",")
    if len(ports) == 1:
        ports *= len(hosts)
    if len(ports) != len(hosts):
        raise _malformed()
    places = [
        (f"[{host}]" if ":" in host else quote(host, safe="")) + (port and f":{port}")
        for host, port in zip(hosts, ports, strict=True)
    ]
    service = f"?service={quote(given['service'])}" if "service" in given else ""
    return f"postgresql://{','.join(places)}/{quote(given.get('dbname', ''), safe='')}{service}"


def _malformed() -> StoreError:
    return StoreError(
        "The PostgreSQL URL cannot be read. Write it like postgresql://user:password@host:5432/database?option=value. "
        "In a password or any other part, write / as %2F, @ as %40, ? as %3F, & as %26 and % as %25."
    )
