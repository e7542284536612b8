from celery import Celery
from celery.contrib.testing.worker import start_worker
from durable_celery import Fleet

from durable import Journal, workflow

app = Celery("agents", broker="memory://")
journal = Journal("sqlite:///journal.db")
fleet = Fleet(app, journal, one_host=True)


@fleet.register
@workflow(id="ticket:{ticket}", journal=journal)
def handle(ticket: int) -> int:
    return ticket * 2


with start_worker(app, perform_ping_check=False):
    assert fleet.submit(handle, 21).result(timeout=60) == 42
