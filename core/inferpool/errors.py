"""Errors for callers (HTTP envelopes) and for whoever starts a process (exit codes)."""

from enum import IntEnum

import msgspec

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
        return {} if self.retry_after is None else {"Retry-After": str(self.retry_after)}

    def body(self, route: str) -> bytes:
        """The error in the envelope that the clients of `route` understand."""
        callers_fault = self.status < 500
        if route.startswith("/v1/messages"):
            fallback = "invalid_request_error" if callers_fault else "api_error"
            detail = {"type": _ANTHROPIC_TYPES.get(self.status, fallback), "message": self.message}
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
