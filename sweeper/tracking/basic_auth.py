"""HTTP basic authentication for the server app, with one shared account."""

import base64
import hashlib
import hmac
import os
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from ..errors import InputError

USERNAME = "sweeper"
PASSWORD_VARIABLE = "SWEEPER_MLFLOW_PASSWORD"
_UNAUTHORIZED_BODY = {
    "error_code": "UNAUTHENTICATED",
    "message": f"The server needs a login: set MLFLOW_TRACKING_USERNAME={USERNAME} and MLFLOW_TRACKING_PASSWORD",
}


def read_password() -> str | None:
    """Return the configured password, or None if the variable is unset. A blank one is an error, not an opt-out."""
    password = os.environ.get(PASSWORD_VARIABLE)
    if password is not None and not (password.strip() and password.isascii() and password.isprintable()):
        raise InputError(f"{PASSWORD_VARIABLE} must be one non-empty line of printable ASCII characters")
    return password


class BasicAuthMiddleware:
    """Passes a request to `app` only if it has the credentials, or reads `public_path`."""

    def __init__(self, app: ASGIApp, password: str, public_path: str) -> None:
        self._app, self._public_path = app, public_path
        self._expected_digest = hashlib.sha256(base64.b64encode(f"{USERNAME}:{password}".encode())).digest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or self._is_public(scope) or self._has_credentials(scope):
            await self._app(scope, receive, send)
        elif scope["type"] == "http":
            challenge = {"WWW-Authenticate": 'Basic realm="MLflow"'}
            await JSONResponse(_UNAUTHORIZED_BODY, HTTPStatus.UNAUTHORIZED, challenge)(scope, receive, send)
        else:
            await WebSocketClose()(scope, receive, send)

    def _is_public(self, scope: Scope) -> bool:
        return scope.get("method") in ("GET", "HEAD") and scope["path"] == self._public_path

    def _has_credentials(self, scope: Scope) -> bool:
        """Compare digests, so that the time depends on neither the password's content nor its length."""
        scheme, _, credentials = Headers(scope=scope).get("authorization", "").partition(" ")
        digest = hashlib.sha256(credentials.strip().encode()).digest()
        return hmac.compare_digest(digest, self._expected_digest) and scheme.lower() == "basic"
