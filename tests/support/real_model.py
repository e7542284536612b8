"""A real small model, served on loopback by llama.cpp and sampled, for the trials behind `--long`.

    with RealModel() as real, ModelServer(turns(real.calling("look_up", "refund"), real.answering)) as server: ...

It is too small to plan, so the script says which tools a turn calls. The model writes their arguments, held to each
tool's schema, and the answers. No two replies are alike, and each call has a new id.

It needs `llama-server` (`micromamba create -p .tools/llama -c conda-forge llama.cpp`) and the weights, which
`python -m tests.support.real_model` fetches into `.tools`.
"""

import json
import os
import shutil
import subprocess
import sys
import uuid
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.support.model_server import Reply, ToolCall
from tests.support.mongod import TOOLS, free_port, program
from tests.support.world import until

WEIGHTS = TOOLS / "smollm2-135m-instruct.gguf"
TEMPERATURE = 0.9


class RealModel:
    def __enter__(self):
        server = program("llama-server")
        if not WEIGHTS.exists():
            pytest.skip("There are no weights. Fetch them with: python -m tests.support.real_model")
        self._port = free_port()
        options = ["--host", "127.0.0.1", "--port", str(self._port), "--threads", "1", "--ctx-size", "2048"]
        self._process = subprocess.Popen(
            [server, "--model", WEIGHTS, *options], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        try:
            until(self._is_ready, 120)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def answering(self, request):
        """A reply in words."""
        text, usage = self._sample(request, "Answer in one sentence.", max_tokens=12)
        return Reply(text, usage=usage)

    def calling(self, *names):
        """A script for a turn that calls these tools together."""

        def reply(request):
            functions = [tool.get("function", tool) for tool in request.body["tools"]]
            offered = {function["name"]: function["parameters"] for function in functions}
            asked = []
            for name in names:
                grammar = _grammar(offered[name]["properties"])
                text, usage = self._sample(request, f"Give the arguments of {name} as JSON.", grammar=grammar)
                asked.append(ToolCall(name, text, f"call_{uuid.uuid4().hex[:12]}"))
            return Reply(calls=tuple(asked), usage=usage)

        return reply

    def _sample(self, request, instruction, **options):
        prompt = "\n".join(
            [*(str(message["content"]) for message in request.messages if message.get("content")), instruction]
        )
        body = {"messages": [{"role": "user", "content": prompt}], "temperature": TEMPERATURE, **options}
        status, reply = self._send("POST", "/v1/chat/completions", json.dumps(body))
        assert status == 200, reply
        usage = reply["usage"]
        return reply["choices"][0]["message"]["content"], (usage["prompt_tokens"], usage["completion_tokens"])

    def _is_ready(self):
        assert self._process.poll() is None, "llama-server stopped"
        try:
            return self._send("GET", "/health")[0] == 200
        except ConnectionError:
            return False

    def _send(self, method, path, body=None):
        connection = HTTPConnection("127.0.0.1", self._port, timeout=300)
        try:
            connection.request(method, path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, json.load(response)
        finally:
            connection.close()


def _grammar(fields):
    """Short values and no blanks. Given a JSON schema instead, the model spends most of its time on blanks."""
    values = {"string": r'"\"" [A-Za-z0-9]{1,5} "\""', "integer": "[1-9] [0-9]{0,2}"}
    members = (rf'"\"{field}\":" {values[kind["type"]]}' for field, kind in fields.items())
    return 'root ::= "{" ' + ' "," '.join(members) + ' "}"'


if __name__ == "__main__":
    uv = shutil.which("uv", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])) or "uv"
    needs = [f"--with={name}" for name in ("gguf", "huggingface_hub", "safetensors")]
    TOOLS.mkdir(exist_ok=True)
    partial = WEIGHTS.with_suffix(".part")
    script = Path(__file__).with_name("model_weights.py")
    subprocess.run([uv, "run", "--isolated", "--no-project", *needs, script, partial], check=True)
    partial.rename(WEIGHTS)
