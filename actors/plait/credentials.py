"""The files that a server's URL names, and what to say when TLS fails."""

import ssl
from collections.abc import Mapping
from pathlib import Path

from plait.protocol.errors import InvalidSetting


def read_file(options: Mapping[str, str], name: str, server: str) -> bytes:
    try:
        return Path(options[name]).read_bytes()
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or "it is not a path"
        raise InvalidSetting(f"{server}: the file in {name}= cannot be read: {why}.") from None


def read_password(options: Mapping[str, str], server: str) -> str | None:
    """Called for each connection, so that a new password needs no restart."""
    if "password_file" not in options:
        return None
    password = read_file(options, "password_file", server).decode(errors="replace").rstrip("\r\n")
    if not password or not password.isprintable():
        raise InvalidSetting(f"{server}: the file in password_file= must hold one line of text.")
    return password


# In TLS 1.3 a client speaks before its certificate is judged. If the server has hung up by then,
# its reason is lost, and only a later attempt can tell a refusal from an outage.
HUNG_UP = "it hung up, as it does when it restarts or does not trust the client's certificate"


def _causes(error: BaseException | None) -> list[BaseException]:
    """The error and those behind it. aiormq can make an error its own cause."""
    found: list[BaseException] = []
    while error is not None and error not in found:
        found.append(error)
        error = error.__cause__ or error.__context__
    return found


def was_reset(error: BaseException | None) -> bool:
    return any(isinstance(each, ConnectionResetError | BrokenPipeError) for each in _causes(error))


def tls_problem(error: BaseException | None, authority: str, identity: str) -> str | None:
    """The cause and the remedy, if waiting would not help. The remedy names these URL options."""
    error = next((each for each in _causes(error) if isinstance(each, ssl.SSLError)), None)
    if error is None or isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError):
        return None
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate is not trusted: {error.verify_message.rstrip('.')}. "
            f"Use a host name that the certificate lists, and name its CA's file in {authority}."
        )
    reason = (getattr(error, "reason", None) or "unusable key or certificate").lower()
    return (
        f"TLS failed: {reason.replace('_', ' ')}. Check that the port speaks TLS, "
        f"and the PEM files in {authority}, {identity}."
    )
