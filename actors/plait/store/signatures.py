"""Claims that an API token has signed. They hold until that token is revoked."""

import base64
import hmac
import json
from typing import Any

from plait.protocol.names import check_name
from plait.store.tokens import Token, Tokens


def signed(token: Token, purpose: str, claims: list[Any]) -> str:
    """The `purpose` keeps what is signed for one use from passing for another."""
    body = _encode(json.dumps([token.name, *claims]).encode())
    return f"{body}.{_signature(token, purpose, body)}"


async def verified(tokens: Tokens, purpose: str, text: str) -> tuple[Token, list[Any]] | None:
    body, _, signature = text.partition(".")
    try:
        signer, *claims = json.loads(base64.urlsafe_b64decode(body + "=="))
        check_name(signer, "The signer")
    except (ValueError, TypeError, RecursionError):
        return None
    token = await tokens.named(signer)
    if token is None or not signature.isascii():
        return None
    holds = hmac.compare_digest(signature, _signature(token, purpose, body))
    return (token, claims) if holds else None


def _signature(token: Token, purpose: str, body: str) -> str:
    return _encode(hmac.digest(token.secret, f"{purpose}:{body}".encode(), "sha256"))


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
