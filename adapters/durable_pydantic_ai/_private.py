"""The private part of Pydantic AI that the adapter leans on. Importing this checks that it is there.

A fallback peeks at a stream, and puts the rest back in `_event_iterator`. A stream that did not look there would lose
its first event.
"""

from importlib.metadata import version

from pydantic_ai.models import StreamedResponse

if not hasattr(StreamedResponse, "_event_iterator"):
    raise ImportError(
        "durable_pydantic_ai needs pydantic_ai.models.StreamedResponse._event_iterator, which is not in "
        f'pydantic-ai-slim {version("pydantic-ai-slim")}. This version works: pip install "pydantic-ai-slim==2.84.*"'
    )
