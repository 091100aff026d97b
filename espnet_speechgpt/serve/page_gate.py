"""Lets through only what the page asks of Gradio, which can otherwise fetch files and URLs."""

import re
from typing import Annotated

from starlette.types import ASGIApp, Receive, Scope, Send

from espnet_speechgpt.serve.bodies import Body, bounded
from espnet_speechgpt.serve.errors import Refusal

_JOIN = "/gradio_api/queue/join"
_ALLOWED = {
    "GET": re.compile(
        r"/(|config|theme\.css|favicon\.ico|manifest\.json|(assets|static)(/\w[\w.@-]*)+"
        r"|gradio_api/(queue/data|heartbeat/\w+))"
    ),
    "POST": re.compile(r"/gradio_api/(queue/join|cancel|reset)"),
}


class _Call(Body):
    """A call to the page. It has no objects, which Gradio would open as a path or URL."""

    data: Annotated[list[str | None], bounded(16)]


class PageGate:
    def __init__(self, gradio: ASGIApp) -> None:
        self._gradio = gradio

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        method, path = scope["method"], scope["path"]
        if method not in _ALLOWED or not _ALLOWED[method].fullmatch(path):
            raise Refusal(f"there is no {method} {path}", code="unknown_url", status=404)
        if method == "POST":
            (_Call if path == _JOIN else Body).parse(scope["body"])
        if not path.startswith("/gradio_api/"):
            scope["query_string"] = b""  # `deep_link` names a file
        await self._gradio(scope, receive, send)
