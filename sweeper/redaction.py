"""Removal of credentials from URIs that are printed, stored or shared."""

import re

# A password can contain an unescaped "/", "?" or "@", so "user:" extends the match to the last "@".
# An "@" in a path or in a query value does not end a user name.
_USER_INFO = re.compile(r"(?<=://)(?:[^/@:]*:(?![^@]*\?[^@]*=).*|[^/?#]*)@")
_QUERY = re.compile(r"^([^?#]*)\?.*?(?=#/|\Z)", re.DOTALL)


def redact_uri(uri: str) -> str:
    """Return `uri` without its user, password and query. A local path or a `#/route` fragment is unchanged."""
    return _QUERY.sub(r"\1", _USER_INFO.sub("", uri)) if "://" in uri else uri
