"""Errors for callers (HTTP envelopes) and for whoever starts a process (exit codes)."""

from enum import IntEnum

import msgspec

# A 429 with this code is about the caller. Routers take any other to mean that a worker is full.
RATE_LIMIT_EXCEEDED = "rate_limit_exceeded"

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


class ApiError(Exception):
    """A refusal or a failure that goes back to the caller."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        code: str | None = None,
        param: str | None = None,
        retry_after: int | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.param = param
        self.retry_after = retry_after

    @property
    def headers(self) -> dict[str, str]:
        if self.status == 401:
            return {"WWW-Authenticate": "Bearer"}
        return {} if self.retry_after is None else {"Retry-After": str(self.retry_after)}

    def body(self, route: str) -> bytes:
        """The error in the envelope that the clients of `route` understand."""
        callers_fault = self.status < 500
        if route.startswith("/v1/messages"):
            fallback = "invalid_request_error" if callers_fault else "api_error"
            detail = {"type": _ANTHROPIC_TYPES.get(self.status, fallback), "message": self.message}
            if self.code == RATE_LIMIT_EXCEEDED:
                detail["code"] = self.code
            return msgspec.json.encode({"type": "error", "error": detail})
        kind = "invalid_request_error" if callers_fault else "server_error"
        error = {"message": self.message, "type": kind, "param": self.param, "code": self.code}
        return msgspec.json.encode({"error": error})


class ExitCode(IntEnum):
    """Why a process could not start. The operator turns a worker's code into a condition."""

    BAD_CONFIGURATION = 2
    MODEL_NOT_FOUND = 3
    MODEL_GATED = 4
    MODEL_UNSUPPORTED = 5
    CAPABILITY_MISSING = 6
    CUDA_UNAVAILABLE = 7
    OUT_OF_MEMORY = 8
    DOWNLOAD_FAILED = 9


class StartupError(Exception):
    """Ends the process with `code`, after one last line on stderr: `error: <message>`."""

    def __init__(self, message: str, code: ExitCode = ExitCode.BAD_CONFIGURATION) -> None:
        super().__init__(message)
        self.code = code
