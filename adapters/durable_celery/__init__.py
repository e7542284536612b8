"""Workflows on Celery workers. Celery delivers at least once, and the journal makes that safe."""

from durable.tools import missing_extra

try:
    import celery  # type: ignore[import-untyped]  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError(missing_extra("durable_celery", "celery")) from error

from durable_celery._fleet import Fleet, NotSent
from durable_celery._handle import Handle

__all__ = ["Fleet", "Handle", "NotSent"]
