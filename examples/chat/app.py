"""The web app: a page, a way to send a message, a stream of updates, and the console. The worker runs on its loop.

    examples/chat/run [PORT]

Stop it or kill it at any moment, and start it again: the page carries on. OPENAI_BASE_URL, OPENAI_API_KEY and
OPENAI_MODEL name a real model, DURABLE_URL the journal, and SUPPORT_LEDGER the file of refunds. There is no login, so
it listens on 127.0.0.1 alone.
"""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import Depends, FastAPI, Header, Request
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import FileResponse, JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import BaseModel, Field

import durable
from durable.web import create_app

from .agent import chat, journal


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with journal.worker(concurrency=100):
        yield


app = FastAPI(lifespan=lifespan, openapi_url=None)
app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
app.mount("/console", create_app(journal, decider=lambda request: "support"))


class Message(BaseModel):
    id: str = Field(min_length=1, max_length=100)
    text: str = Field(min_length=1, max_length=10_000)


@app.exception_handler(durable.NotFound)
@app.exception_handler(durable.AlreadyDecided)
@app.exception_handler(durable.UsageError)
async def refuse(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 400)


async def opened(chat_id: str) -> str:
    """The id of the chat's run. Submitting the same chat again changes nothing."""
    return await journal.aio.submit(chat, chat_id)


@app.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("page.html"))


@app.post("/chats/{chat_id}/messages", status_code=202)
async def send(run_id: Annotated[str, Depends(opened)], message: Message) -> None:
    # The page chose the id, so it can send again when it gets no answer.
    await journal.aio.signal(run_id, "message", message.model_dump(), id=message.id)


@app.get("/chats/{chat_id}/updates", response_class=EventSourceResponse)
async def updates(
    run_id: Annotated[str, Depends(opened)], last_event_id: Annotated[str | None, Header()] = None
) -> AsyncIterator[ServerSentEvent]:
    # A browser that reconnects sends the id of the last event that it got.
    async for update in journal.aio.follow(run_id, after=last_event_id):
        yield ServerSentEvent(data=asdict(update), id=update.cursor, retry=500)


if __name__ == "__main__":
    # The streams never end, and uvicorn would wait for them for ever before it let the worker drain.
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8000, timeout_graceful_shutdown=1)
