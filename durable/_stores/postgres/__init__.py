from durable._stores.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
