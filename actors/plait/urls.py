"""URLs as they may be shown."""

import re

# Patterns and not a parser, because a URL is most often shown when it is malformed.
_SCHEME = re.compile(r"(?:jdbc:)?[A-Za-z][\w+.-]*:/{1,2}")
_PARAMETER = re.compile(r"((?:password|_secret|scram_\w+_key)\s*=\s*)[^&]*", re.IGNORECASE)
_PORT = re.compile(r"\d{1,5}([/?,]|$)")


def redact(url: str) -> str:
    """The URL with `***` for any password. When in doubt, it hides too much."""
    scheme = match.group() if (match := _SCHEME.match(url)) else ""
    rest = url.removeprefix(scheme)
    login, at, place = rest.rpartition("@")
    user, colon, secret = (login if at else rest).partition(":")
    if at and _PARAMETER.search(login):  # the @ may be inside that parameter
        rest = f"{user}:***" if colon else rest
    elif at and colon:
        rest = f"{user}:***@{place}"
    elif colon and not _PORT.match(secret) and not {"/", "["} & set(user):
        rest = f"{user}:***"  # a login whose host was left off
    return scheme + _PARAMETER.sub(r"\1***", rest)
