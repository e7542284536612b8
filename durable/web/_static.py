"""The console's scripts, styles and icon."""

from __future__ import annotations

from mimetypes import MimeTypes
from typing import Any

from starlette.responses import Response
from starlette.staticfiles import StaticFiles

# Python's own table. On Windows the machine's may call a script plain text, which no browser would run.
_TYPES = MimeTypes()


class Static(StaticFiles):
    def file_response(self, full_path: Any, *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(full_path, *args, **kwargs)
        if kind := _TYPES.guess_type(full_path)[0]:
            response.headers["content-type"] = f"{kind}; charset=utf-8"
        return response
