"""Refusals, with OpenAI's error body."""

import json

import pydantic
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

MAX_MESSAGE = 1000  # characters; a message may quote the request
_TYPES = {429: "rate_limit_error", 500: "server_error"}


class Refusal(ValueError):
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

    def response(self) -> Response:
        error = {
            "message": str(self)[:MAX_MESSAGE],
            "type": _TYPES.get(self.status, "invalid_request_error"),
            "param": self.param,
            "code": self.code,
        }
        return Response(json.dumps({"error": error}), self.status, self.headers, "application/json")


async def respond_to(request: Request, error: Exception) -> Response:
    """As everywhere in the package, a `ValueError` is the user's mistake."""
    match error:
        case Refusal():
            return error.response()
        case pydantic.ValidationError():
            # Of the ways in which a union fails, the deepest is the one that was meant.
            fault = max(error.errors(), key=lambda fault: len(fault["loc"]))
            param = ".".join(str(part) for part in fault["loc"] if _is_field(part)) or None
            code = "missing_required_parameter" if fault["type"] == "missing" else "invalid_value"
            return Refusal(f"{param or 'the body'}: {fault['msg']}", param, code).response()
        case HTTPException():
            return Refusal(error.detail, status=error.status_code).response()
        case ValueError():
            return Refusal(str(error)).response()
    return Refusal("the server failed: its log has the cause", status=500).response()


def _is_field(part: str | int) -> bool:
    """pydantic's locations also name the members of unions, such as `list[Part]`."""
    return isinstance(part, int) or (part.isidentifier() and part.islower() and part != "str")
