"""Saving and restoring a golden journal. `python -m tests.golden.journals v2` writes those of a new format, once."""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from bson import json_util

from durable import migrate
from tests.support.mongod import Mongod

HERE = Path(__file__).parent
SAVED = {"sqlite": "journal.db", "file": "journal", "mongodb": "mongodb.json"}


def play(version, part, url):
    command = [sys.executable, "-B", HERE / version / "app.py", part]
    return subprocess.run(command, env=os.environ | {"DURABLE_URL": url}, capture_output=True, text=True)


def restore(version, url, mongod):
    scheme, _, place = url.partition("://")
    if scheme == "postgresql":  # An earlier release's journal can only have come there by migration.
        with tempfile.TemporaryDirectory() as scratch:
            migrate(f"sqlite:///{shutil.copy(HERE / version / SAVED['sqlite'], scratch)}", url)
        return
    saved = HERE / version / SAVED[scheme]
    if scheme != "mongodb":
        (shutil.copytree if saved.is_dir() else shutil.copy)(saved, place)
        return
    with mongod().client() as client:
        client.drop_database(url.rpartition("/")[2])
        database = client[url.rpartition("/")[2]]
        for name, collection in json_util.loads(saved.read_text()).items():
            database.create_collection(name)
            database.command("createIndexes", name, indexes=collection["indexes"])
            if collection["documents"]:
                database[name].insert_many(collection["documents"])


def save(version):
    with tempfile.TemporaryDirectory() as scratch, Mongod() as mongod:
        for url in (f"sqlite:///{scratch}/journal.db", f"file://{scratch}/journal", mongod.url("golden")):
            written = play(version, "write", url)
            assert written.returncode == 0, written.stderr
            assert play(version, "die", url).returncode < 0
        with closing(sqlite3.connect(f"{scratch}/journal.db")) as database:
            database.execute("VACUUM INTO ?", [str(HERE / version / "journal.db")])
        shutil.copytree(f"{scratch}/journal", HERE / version / "journal")
        with mongod.client() as client:
            collections = [client.golden[name] for name in sorted(client.golden.list_collection_names())]
            dump = {each.name: {"indexes": [*each.list_indexes()], "documents": [*each.find()]} for each in collections}
        (HERE / version / "mongodb.json").write_text(
            json_util.dumps(dump, json_options=json_util.CANONICAL_JSON_OPTIONS)
        )


if __name__ == "__main__":
    save(sys.argv[1])
