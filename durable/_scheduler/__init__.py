"""Who goes next, and who waits. This is the only code that knows how tasks and threads are woken."""
