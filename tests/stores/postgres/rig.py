"""A wire tap for PostgreSQL, and a primary with a synchronous standby."""

import select
import socket
import threading
from contextlib import contextmanager, suppress

from tests.stores.rig import until
from tests.support.postgres import Postgres

READY = b"Z\0\0\0\5I"


class Tap:
    """A proxy that counts round trips, and can cut the connection once the server has a request that holds `cut_at`."""

    def __init__(self, server, url):
        self.trips = self.cuts = 0
        self.cut_at = b"durable.append"
        self.lets_it_commit = True
        self.spares_the_repeat = False
        self._last_cut = None
        self._port = server.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(server.address, f"127.0.0.1:{self._listener.getsockname()[1]}")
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
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._port)) as server:
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                self.trips += source is server and data.endswith(READY)
                (server if source is client else client).sendall(data)
                if source is client and self.cuts and self.cut_at in data:
                    if self.spares_the_repeat and data == self._last_cut:
                        continue
                    self.cuts, self._last_cut = self.cuts - 1, data
                    while self.lets_it_commit and (data := server.recv(1 << 16)) and not data.endswith(READY):
                        pass
                    return


@contextmanager
def replicated():
    """The defaults are the worst that an administrator could have set, short of having no synchronous standby."""
    defaults = {"synchronous_commit": "off", "client_min_messages": "error"}
    with (
        Postgres(synchronous_standby_names="standby", **defaults) as primary,
        Postgres(standby_of=primary, **defaults) as standby,
    ):
        until(lambda: primary.sql("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"))
        yield primary, standby


def waiting(server, event):
    """The ids of the backends that wait for this."""
    return [pid for (pid,) in server.sql(f"SELECT pid FROM pg_stat_activity WHERE wait_event = '{event}'")]
