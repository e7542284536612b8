"""Saving and restoring a golden journal. `python -m tests.golden.journals v3` writes those of a new format, once.

A format's journals begin as those of format 1, which its app's own namespace then joins. So they also show what this
release's upgrade leaves behind.
"""

import datetime
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from importlib import import_module
from importlib.resources import files
from pathlib import Path

import msgspec.inspect
from bson import json_util

from durable import migrate
from durable._format.records import kinds
from durable._stores import open_store
from durable.store import Append
from tests.support.mongod import Mongod
from tests.support.postgres import Postgres

HERE = Path(__file__).parent
NEEDS = {"v2": ("attrs", "dateutil", "numpy", "pandas", "pytz")}
SAVED = {"sqlite": "journal.db", "file": "journal", "mongodb": "mongodb.json", "postgresql": "postgres.json"}
NAMESPACE = "second"
# A lease lapses by the server's real clock, which may be behind that of the machine where the journal was saved.
LONG_AGO = datetime.datetime(2000, 1, 1, tzinfo=datetime.UTC)
# Runs an app so that what it records names no host, and no folder in a traceback.
ANONYMOUSLY = """
import re, runpy, socket, sys
from durable._format import tracebacks
socket.gethostname = lambda: "golden"
with_folders = tracebacks.of
tracebacks.of = lambda error: re.sub('File "[^"]*/', 'File "', with_folders(error))
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def play(version, part, url, *, anonymously=False):
    for package in NEEDS.get(version, ()):
        import_module(package)  # Here, where a package that is missing skips the test.
    launcher = ["-c", ANONYMOUSLY] if anonymously else []
    command = [sys.executable, "-B", *launcher, HERE / version / "app.py", part]
    environment = os.environ | {"DURABLE_URL": url, "LOGNAME": "golden"}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def restore(version, url, mongod):
    scheme, _, place = url.partition("://")
    saved = HERE / version / SAVED[scheme]
    if scheme == "mongodb":
        _restore_mongodb(saved, url, mongod())
    elif scheme != "postgresql":
        (shutil.copytree if saved.is_dir() else shutil.copy)(saved, place)
    elif version == "v1":  # That release had no such store, so its journal can only have come there by migration.
        with tempfile.TemporaryDirectory() as scratch:
            migrate(f"sqlite:///{shutil.copy(HERE / version / SAVED['sqlite'], scratch)}", url)
    else:
        _restore_postgres(saved, url)


def _restore_mongodb(saved, url, mongod):
    with mongod.client() as client:
        client.drop_database(url.rpartition("/")[2])
        database = client[url.rpartition("/")[2]]
        for name, collection in json_util.loads(saved.read_text()).items():
            database.create_collection(name)
            database.command("createIndexes", name, indexes=collection["indexes"])
            if collection["documents"]:
                database[name].insert_many(collection["documents"])
        database.durable_leases.update_many({}, {"$set": {"expires": LONG_AGO}})


def _restore_postgres(saved, url):
    import psycopg

    with psycopg.connect(url) as connection:
        connection.execute("DROP SCHEMA IF EXISTS durable CASCADE; CREATE SCHEMA durable")
        connection.execute(saved.with_suffix(".sql").read_text())
        for table, rows in json.loads(saved.read_text()).items():
            connection.execute(f"TRUNCATE durable.{table}")
            with connection.cursor().copy(f"COPY durable.{table} FROM STDIN") as copy:
                copy.write("".join(rows))
        connection.execute("UPDATE durable.leases SET expires = %s", [LONG_AGO])


def stored_fields():
    """Each field that this release can store, as `kind.field=default`, and each choice, as `kind.field:choice`."""
    return sorted(
        name for kind in kinds() for name in _fields(msgspec.inspect.type_info(kind), kind.__struct_config__.tag)
    )


def _fields(shape, path):
    for place, field in enumerate(getattr(shape, "fields", ())):
        name = f"{path}.{place if shape.array_like else field.encode_name}"
        default = field.default_factory() if callable(field.default_factory) else field.default
        yield name if field.required else f"{name}={msgspec.json.encode(default).decode()}"
        yield from _fields(field.type, name)
    yield from (f"{path}:{choice}" for choice in getattr(shape, "values", ()))
    for inner in [shape.item_type] if hasattr(shape, "item_type") else getattr(shape, "types", ()):
        yield from _fields(inner, path)


def save(version):
    folder = HERE / version
    assert not any((folder / name).exists() for name in SAVED.values()), "Golden journals are never written again."
    with tempfile.TemporaryDirectory() as scratch, Mongod() as mongod, Postgres() as postgres:
        sqlite_url, postgres_url = f"sqlite:///{scratch}/journal.db", postgres.url("postgres")
        for url in (sqlite_url, f"file://{scratch}/journal", mongod.url("golden")):
            restore("v1", url, lambda: mongod)
        # A receipt names its source, and this source has no path.
        migrate(sqlite_url, "memory://v1"), migrate("memory://v1", postgres_url)
        for url in (sqlite_url, f"file://{scratch}/journal", mongod.url("golden"), postgres_url):
            _write(version, url)

        with closing(sqlite3.connect(f"{scratch}/journal.db")) as database:
            database.execute("VACUUM INTO ?", [str(folder / SAVED["sqlite"])])
        for path in sorted(Path(scratch, "journal").rglob("*"), reverse=True):
            if path.is_dir() and not any(path.iterdir()):  # No clone would have it.
                path.rmdir()
        shutil.copytree(f"{scratch}/journal", folder / SAVED["file"])
        _save_mongodb(mongod, folder / SAVED["mongodb"])
        _save_postgres(postgres, folder / SAVED["postgresql"])
    (folder / "fields.txt").write_text("".join(f"{name}\n" for name in stored_fields()))


def _write(version, url):
    # This upgrades the namespace of format 1. Its run `killed` stops at its unknown key, with lines of both formats.
    for app, part in [("v1", "die"), (version, "write")]:
        played = play(app, part, url, anonymously=True)
        assert played.returncode == 0, played.stderr
    with closing(open_store(url, namespace=NAMESPACE, create=False)) as store:
        store.append(Append("run/pending", store.length("run/pending"), b"damage"))
    played = play(version, "die", url, anonymously=True)
    assert played.returncode < 0, played.stderr


def _save_mongodb(mongod, saved):
    with mongod.client() as client:
        collections = [client.golden[name] for name in sorted(client.golden.list_collection_names())]
        dump = {each.name: {"indexes": [*each.list_indexes()], "documents": [*each.find()]} for each in collections}
    saved.write_text(json_util.dumps(dump, json_options=json_util.CANONICAL_JSON_OPTIONS))


def _save_postgres(postgres, saved):
    """The script that made the schema, and each table's rows as COPY writes them."""
    saved.with_suffix(".sql").write_text(files("durable._stores.postgres").joinpath("schema.sql").read_text())
    dump = {}
    with postgres.connect() as connection:
        for (table,) in postgres.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'durable' ORDER BY 1"):
            with connection.cursor().copy(f"COPY durable.{table} TO STDOUT") as copy:
                dump[table] = [bytes(row).decode() for row in copy]
    saved.write_text(json.dumps(dump, indent=0))


if __name__ == "__main__":
    save(sys.argv[1])
