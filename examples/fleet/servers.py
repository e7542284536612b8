"""The broker and the replica set, on loopback."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pymongo
import redis
from pymongo.errors import PyMongoError

from examples.fleet.processes import Process, free_port, program, until


class Server:
    """After `kill`, it starts again on the same port."""

    listening: bytes
    """What it logs once it has its port."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self.folder = folder
        self.port = free_port()
        self.process: Process | None = None

    def command(self) -> list[str]:
        raise NotImplementedError

    def launch(self) -> None:
        (self.folder / "log").unlink(missing_ok=True)
        self.process = Process(self.command(), self.folder / "log")

    def wait(self) -> None:
        # The log shows that the port is ours. An answer from the port could come from another program.
        assert self.process
        log = self.process.log
        self.process.wait_for(lambda: self.listening in log.read_bytes(), f"{self.folder.name} listened")

    def start(self) -> None:
        self.launch()
        self.wait()

    def kill(self) -> None:
        if self.process:
            self.process.kill()


class Broker(Server):
    """Valkey or Redis. It saves nothing, so it always starts empty."""

    listening = b"Ready to accept connections"

    def command(self) -> list[str]:
        return [program("valkey-server", "redis-server"), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]

    @property
    def url(self) -> str:
        return f"redis://127.0.0.1:{self.port}/0"

    def client(self) -> redis.Redis:
        return redis.Redis.from_url(self.url)


class Member(Server):
    listening = b"Waiting for connections"

    def command(self) -> list[str]:
        return [
            *(program("mongod"), "--replSet", "fleet", "--dbpath", str(self.folder)),
            *("--bind_ip", "127.0.0.1", "--port", str(self.port), "--nounixsocket"),
            *("--wiredTigerCacheSizeGB", "0.25", "--oplogSize", "128"),
            *("--setParameter", "diagnosticDataCollectionEnabled=false"),
        ]

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    def ask(self, *command: Any) -> dict[str, Any]:
        with pymongo.MongoClient[Any](self.address, directConnection=True, serverSelectionTimeoutMS=10_000) as client:
            return client.admin.command(*command)

    def is_primary(self) -> bool:
        with suppress(PyMongoError):
            return bool(self.process and self.process.exit_code is None and self.ask("hello")["isWritablePrimary"])
        return False


class ReplicaSet:
    def __init__(self, folder: Path) -> None:
        self.members = [Member(folder / f"mongod-{number}") for number in range(3)]

    @property
    def url(self) -> str:
        return f"mongodb://{','.join(member.address for member in self.members)}/agents?replicaSet=fleet"

    def start(self) -> None:
        for member in self.members:
            member.launch()
        for member in self.members:
            member.wait()
        first = self.members[0]
        hosts = [{"_id": number, "host": member.address} for number, member in enumerate(self.members)]
        settings = {"heartbeatIntervalMillis": 500, "electionTimeoutMillis": 5000}
        first.ask("replSetInitiate", {"_id": "fleet", "members": hosts, "settings": settings})

        def elected() -> bool:
            with suppress(PyMongoError):  # Otherwise the first election waits for its timeout.
                first.ask("replSetStepUp")
            return first.is_primary()

        until(elected, "the replica set had a primary", pause=0.3)

    def primary(self) -> Member:
        return until(lambda: next(filter(Member.is_primary, self.members), None), "there was a primary", pause=0.3)

    def kill(self) -> None:
        for member in self.members:
            member.kill()
