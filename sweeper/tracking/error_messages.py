"""One-line descriptions of MLflow errors, without credentials."""

import re
from urllib.parse import quote, unquote

from ..errors import SweeperError
from ..mlflow_links import get_configured_uri
from ..redaction import redact_uri

_MAX_MESSAGE_LENGTH = 300
_SECRET_OPTION = re.compile(r"(?:pass|pwd|token|secret|key|auth|sig)[^=&]*=([^&]*)", re.IGNORECASE)
_URI_PARTS = re.compile(r"[^:]*://(?:(?P<user>.*)@)?[^?]*(?:\?(?P<query>.*))?")


def describe_error(error: BaseException) -> str:
    """Return the message of the root cause of `error`, or of the first SweeperError in its chain."""
    while not isinstance(error, SweeperError):
        if not isinstance(cause := error.__cause__ or error.__context__, Exception):
            return _redact_message(str(error) or type(error).__name__)[:_MAX_MESSAGE_LENGTH]
        error = cause
    return str(error)


def _redact_message(message: str) -> str:
    """Remove the tracking URI's credentials, which libraries quote inside the URI or on their own."""
    message = " ".join(map(redact_uri, message.split()))
    if parts := _URI_PARTS.match(get_configured_uri() or ""):
        user, _, password = (parts["user"] or "").partition(":")
        for secret in filter(None, (password or user, *_SECRET_OPTION.findall(parts["query"] or ""))):
            for encoded_secret in (secret, unquote(secret), quote(unquote(secret), safe="")):
                message = message.replace(encoded_secret, "***")
    return message
