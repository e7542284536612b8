"""The rules of a call. Each is one coroutine, which the sync and the async driver both run."""
