"""The release that knows only format 1, taken from this clone's history and run in child processes."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

COMMIT = "e6eddd12be3720b3f341f74f9cacac77053f8a38"
SERVER = """
import sys, durable
from contextlib import ExitStack, suppress
assert durable.__file__.startswith(sys.argv[1]), durable.__file__
stack = ExitStack()

@durable.side_effect(key="pay:{order}")
def pay(order):
    print("PAID", end=" ")

for statement in sys.stdin:
    try:
        exec(statement)
        print("ok", flush=True)
    except Exception as error:
        print(type(error).__name__, repr(str(error)), flush=True)
"""


class Released:
    """A process of that release. Calling this runs one line there, and gives "ok" or the error."""

    def __init__(self, code, folder):
        self.process = subprocess.Popen(
            [sys.executable, "-B", "-P", "-c", SERVER, code],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(code)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __call__(self, statement):
        print(statement, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def must(self, *statements):
        for statement in statements:
            assert (answer := self(statement)).endswith("ok"), answer

    def refuses(self, statement):
        answer = self(statement)
        return answer.startswith("JournalCorrupt") and "format version 2" in answer


@pytest.fixture(scope="session")
def released_code(tmp_path_factory):
    try:
        command = ["git", "archive", COMMIT, "durable", "adapters"]
        archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"The released commit {COMMIT[:7]} is not in this clone. Fetch the whole history.")
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(folder)
    return folder


@pytest.fixture
def released(released_code, tmp_path):
    made = Released(released_code, tmp_path)
    yield made
    made.process.kill()
    made.process.communicate()
