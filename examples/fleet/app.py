"""What `celery --app examples.fleet.app` imports."""

import os
import socket

from examples.fleet.wiring import connect

# Only for a fleet on one machine. With a host name each, workers cannot see one another die, and must rely on leases.
socket.gethostname = lambda: os.environ["FLEET_HOST"]

app = connect(os.environ).app
