"""Errors become statuses and OpenAI's error body here, and nowhere else."""

import json
import logging
from collections.abc import Mapping
from typing import Any

import httpx
from fastapi import Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from i2_hf.errors import ContextError, DataError, InspectorError

logger = logging.getLogger(__name__)

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class ApiError(Exception):
    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    @property
    def body(self) -> dict[str, object]:
        kind = _TYPES.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> Response:
        return json_response(self.body, self.status, _HEADERS.get(self.status))


def json_response(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """In ASCII, which holds even half a surrogate pair."""
    return Response(json.dumps(body), status, headers, "application/json")


def api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, RequestValidationError):
        return _invalid(error.errors()[0])
    if isinstance(error, HTTPException):
        return ApiError(error.status_code, error.detail)
    if isinstance(error, DataError):
        return ApiError(
            400, str(error), "context_length_exceeded" if isinstance(error, ContextError) else None
        )
    if isinstance(error, httpx.HTTPError):
        status = 504 if isinstance(error, httpx.TimeoutException) else 502
        return ApiError(
            status, f"The upstream server failed to answer: {type(error).__name__}.", "upstream_error"
        )
    logger.error("A request failed.", exc_info=error)
    known = isinstance(error, InspectorError)
    return ApiError(500, str(error) if known else f"The server failed with a {type(error).__name__}.")


def _invalid(problem: Mapping[str, Any]) -> ApiError:
    param = ".".join(map(str, problem["loc"][1:]))
    if problem["type"] == "json_invalid" or (not param and problem["type"] != "value_error"):
        return ApiError(400, "The body must be a JSON object, sent as Content-Type: application/json.")
    if problem["type"] == "extra_forbidden":
        return ApiError(400, f"`{param}` is not supported by this server.", "unsupported_parameter", param)
    reason = problem["msg"].removeprefix("Value error, ")
    return ApiError(400, f"`{param}`: {reason}." if param else f"{reason}.", "invalid_value", param or None)
