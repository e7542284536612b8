"""What the store tests share: opening stores, child processes, and a wire tap for mongod."""

import multiprocessing
import signal
import socket
import struct
import subprocess
import sys
import textwrap
import threading
import time
import warnings
from contextlib import closing, suppress

import bson

from durable._stores import open_store

PRELUDE = """
import os, signal, sys
from durable._errors import StoreError
from durable._stores import open_store
from durable.store import Append, Durability
def die(*_, **__):
    os.kill(os.getpid(), signal.SIGKILL)
"""


def opened(url, namespace="default", create=True):
    return closing(open_store(url, namespace=namespace, create=create))


def command(code, *arguments):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(code), *map(str, arguments)]


def child(code, *arguments, status=0, prefix=()):
    """Run Python code in a new process, and return what it printed."""
    done = subprocess.run([*prefix, *command(code, *arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout


def forked(work):
    """Run `work` in a forked child, which is quicker to start. Returns 0, or -9 if it was killed."""
    process = multiprocessing.get_context("fork").Process(target=work)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode


def contents(url):
    """Every namespace's streams, tags and lines, less the receipt."""
    with opened(url, create=False) as store:
        spaces = store.namespaces()
    found = {}
    for space in spaces:
        with opened(url, space, create=False) as store:
            found[space] = {entry: store.read(entry.stream) for entry in store.streams() if entry.stream != "import"}
            assert store.tagged("") == sorted(entry for entry in found[space] if entry.tag)
    return found


def until(condition):
    deadline = time.monotonic() + 90
    while not (result := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return result


class Tap:
    """A proxy that notes each command on its way to mongod, and can lose the answers to updates."""

    def __init__(self, mongod):
        self.commands = []
        self.answers_to_lose = 0
        self._port = mongod.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = mongod.url().replace(mongod.address, f"127.0.0.1:{self._listener.getsockname()[1]}")
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[self._listener.accept()[0]], daemon=True).start()

    def _relay(self, client):
        with suppress(OSError, struct.error), client, socket.create_connection(("127.0.0.1", self._port)) as server:
            while True:
                request = _message(client)
                body = _body(request)
                if not {"hello", "ismaster", "isMaster"} & body.keys() and body:
                    self.commands.append(body)
                server.sendall(request)
                while True:
                    answer = _message(server)
                    if "update" in body and self.answers_to_lose:
                        self.answers_to_lose -= 1
                        return
                    client.sendall(answer)
                    if not (_body(answer) and answer[16] & 2):  # The flag moreToCome, on a monitor's connection.
                        break


def _message(connection):
    head = connection.recv(4, socket.MSG_WAITALL)
    return head + connection.recv(struct.unpack("<i", head)[0] - 4, socket.MSG_WAITALL)


def _body(message):
    """The command in an OP_MSG."""
    if struct.unpack_from("<i", message, 12)[0] != 2013:
        return {}
    return bson.decode(message[21 : 21 + struct.unpack_from("<i", message, 21)[0]])
