from durable._stores.mongo.store import MongoStore

__all__ = ["MongoStore"]
