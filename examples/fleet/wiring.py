"""The Celery app and its fleet, as submitters, workers and beat all make them."""

from collections.abc import Mapping
from importlib import import_module

from celery import Celery
from durable_celery import Fleet

from durable import Journal


def connect(settings: Mapping[str, str]) -> Fleet:
    app = Celery("agents", broker=settings["FLEET_BROKER_URL"])
    app.conf.worker_prefetch_multiplier = 1
    app.conf.broker_connection_max_retries = None
    app.conf.broker_transport_options = {"socket_timeout": 10, "socket_connect_timeout": 10}

    lease = float(settings["FLEET_LEASE"])
    journal = Journal(settings["DURABLE_URL"], create=False, lease=lease, heartbeat=lease / 5)
    fleet = Fleet(app, journal, recover_every=float(settings["FLEET_RECOVER_EVERY"]))
    for workflow in import_module(settings["FLEET_WORKFLOWS"]).WORKFLOWS:
        fleet.register(workflow)
    return fleet
