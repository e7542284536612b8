"""Database writes that happen exactly once, on SQLAlchemy."""

from durable_sqlalchemy._decorator import transaction
from durable_sqlalchemy._receipts import receipts

__all__ = ["receipts", "transaction"]
