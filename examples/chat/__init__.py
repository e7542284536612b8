"""A support chat behind FastAPI. Start it with examples/chat/run."""
