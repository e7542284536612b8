"""Real time and real threads. The scheduler reaches them only through these names, so a simulation can stand in."""

from threading import Event, get_ident
from time import monotonic, sleep

__all__ = ["Event", "get_ident", "monotonic", "sleep"]
