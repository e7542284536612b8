"""The kit as a user gets it. Installing asks the package index for the build backend and the dependencies."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.test_docs import blocks_in

ROOT = Path(__file__).parent.parent
UV = Path(sys.executable).with_name("uv")
HEAVY = {"sqlite3", "pymongo", "typer", "click", "rich", "starlette", "opentelemetry", "openai", "pydantic", "celery"}
HEAVY |= {"psycopg"}
WATCHED_IMPORT = """
import json, sys, threading

def audit(event, arguments):
    read_as_code = event == "open" and str(arguments[0]).endswith((".py", ".pyc"))
    if event in ("open", "os.mkdir", "sqlite3.connect", "socket.__new__", "subprocess.Popen") and not read_as_code:
        opened.append([event, str(arguments[0])])

opened = []
sys.addaudithook(audit)
import durable
assert durable.durable_step(lambda: 7)() == 7
print(json.dumps({"opened": opened, "threads": threading.active_count(), "modules": list(sys.modules)}))
"""


def run(*command, cwd):
    ran = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def source_in(folder):
    for name in ("durable", "adapters"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for file in [ROOT / "pyproject.toml", ROOT / "README.md", ROOT / ".gitignore", *ROOT.glob("LICENSE*")]:
        shutil.copy(file, folder)
    return folder


def wheel(source):
    run(UV, "build", "--python", sys.executable, cwd=source)  # By way of the source distribution.
    [built] = source.glob("dist/*.whl")
    return built


def git_url(source):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "The kit"]):
        run("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("packed", [wheel, git_url])
def test_installed_outside_the_checkout_the_kit_runs_the_readmes_first_sample(packed, tmp_path):
    programs = tmp_path / "venv/bin"
    run(UV, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    run(UV, "pip", "install", "--python", programs / "python", packed(source_in(tmp_path / "source")), cwd=tmp_path)
    shutil.rmtree(tmp_path / "source")

    [installed] = tmp_path.glob("venv/lib/python*/site-packages")
    for package in [ROOT / "durable", *ROOT.glob("adapters/durable_*")]:
        assert (installed / package.name / "py.typed").exists()
    assert "Exit codes" in run(programs / "durable", "--help", cwd=tmp_path)

    (tmp_path / "app.py").write_text(blocks_in((ROOT / "README.md").read_text())[0].code)
    run(programs / "python", "app.py", cwd=tmp_path)


def test_importing_the_kit_opens_nothing_and_loads_no_backend_command_or_framework(tmp_path):
    seen = json.loads(run(sys.executable, "-B", "-c", WATCHED_IMPORT, cwd=tmp_path))
    assert (seen["opened"], seen["threads"]) == ([], 1)
    assert not HEAVY & set(seen["modules"])
    ours = (
        "durable._stores.",
        "durable._cli",
        "durable.web",
        "durable.otel",
        "durable.testing",
        "durable_",
        "langchain",
    )
    finding_the_journal = {f"durable._stores.{name}" for name in ("locating", "program", "privacy", "flushing")}
    assert {name for name in seen["modules"] if name.startswith(ours)} <= finding_the_journal
