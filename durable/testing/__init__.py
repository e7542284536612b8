"""Tools for testing code that is built on the kit. None of them needs pytest."""

from durable.testing._conformance import StoreConformance

__all__ = ["StoreConformance"]
