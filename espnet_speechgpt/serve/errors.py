"""Refusals, with OpenAI's error body."""

import json
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from espnet_speechgpt.errors import RequestError

MAX_MESSAGE = 1000  # characters; a message may quote the request
_TYPES = {429: "rate_limit_error", 500: "server_error", 503: "server_error"}


class Refusal(RequestError):
    def __init__(
        self,
        message: str,
        param: str | None = None,
        code: str | None = None,
        status: int = 400,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.param, self.code, self.status, self.headers = param, code, status, headers

    @classmethod
    def of(cls, error: BaseException) -> "Refusal":
        """What the caller is told. Any error but these three kinds is a fault of ours."""
        match error:
            case Refusal():
                return error
            case RequestError():
                return cls(str(error))
            case HTTPException():
                return cls(error.detail, status=error.status_code)
        return cls("the server failed: its log has the cause", status=500)

    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "invalid_request_error")
        message = str(self)[:MAX_MESSAGE]
        return {"error": {"message": message, "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> Response:
        return Response(json.dumps(self.body()), self.status, self.headers, "application/json")


def cut_short(what: str) -> Refusal:
    """The error for a reply that a limit ended, on a route that has no `finish_reason`."""
    message = f"a length limit ended the {what}, not the model, so a part of it is missing"
    return Refusal(message, code="cut_short", status=422)


def shutting_down() -> Refusal:
    headers = {"Retry-After": "1", "Connection": "close"}
    return Refusal("the server is shutting down", None, "shutting_down", 503, headers)


async def respond_to(request: Request, error: Exception) -> Response:
    return Refusal.of(error).response()
