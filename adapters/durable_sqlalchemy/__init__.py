"""Database writes that happen exactly once, on SQLAlchemy."""

from durable.tools import missing_extra

try:
    import sqlalchemy.ext.asyncio  # noqa: F401
except ImportError as error:
    raise ImportError(missing_extra("durable_sqlalchemy", "sqlalchemy")) from error

from durable_sqlalchemy._decorator import transaction
from durable_sqlalchemy._receipts import receipts

__all__ = ["receipts", "transaction"]
