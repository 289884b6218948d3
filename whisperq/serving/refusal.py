"""An error in OpenAI's shape."""

from typing import Any

from starlette.responses import JSONResponse

from whisperq.errors import first_line, is_shortage
from whisperq.system.progress import log

LEFT = 499  # for the metrics alone, as nginx has it: nobody is there to be told
_TYPES = {429: "rate_limit_error", **dict.fromkeys((500, 503, 504), "server_error")}
_SOON = {"Retry-After": "1"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 429: _SOON, 503: _SOON}


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self._code, self._param = status, code, param

    def to_json(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self._param, "code": self._code}}

    def response(self) -> JSONResponse:
        return JSONResponse(self.to_json(), self.status, _HEADERS.get(self.status))


def client_left() -> Refusal:
    return Refusal(LEFT, "client_left", "The client closed the connection.")


def our_fault(error: Exception) -> Refusal:
    """The cause goes to the log alone, since it may name the server's files."""
    log.error("A request failed with %s: %s.", type(error).__name__, first_line(error))
    if is_shortage(error):
        return Refusal(503, "overloaded", "The server is short of memory or other resources. Try again shortly.")
    return Refusal(500, "internal_error", "The server failed on this request. Its log has the cause.")
