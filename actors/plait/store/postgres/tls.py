"""How much TLS the options of PostgreSQL's URL ask for, taken together."""

import ipaddress
import os
import ssl
from collections.abc import Mapping
from typing import Final

from plait.protocol.errors import InvalidSetting
from plait.store.postgres.options import MODES

# The least mode that honours each. asyncpg has no channel binding, whose purpose is to keep out a
# server in the middle. Verifying the certificate and the name does that too.
_NEEDS: Final = {
    ("channel_binding", "require"): "verify-full",
    ("sslrootcert", "system"): "verify-full",
    ("sslaccept", "strict"): "verify-full",
    ("sslnegotiation", "direct"): "require",
    ("requiressl", "1"): "require",
    ("ssl", "true"): "require",
    ("ssl", "1"): "require",
    **{("ssl", mode): mode for mode in MODES[3:]},
}


def settle_mode(options: dict[str, str], given: Mapping[str, str], server: str) -> None:
    """Set `sslmode` and `sslrootcert`. `given` are the options that are not from a variable."""
    if "sslrootcert" in given:
        options.setdefault("sslmode", "verify-full")  # the driver would ignore the CA
    if options.get("ssl") in MODES[:3]:
        options.setdefault("sslmode", options["ssl"])
    for (name, value), least in _NEEDS.items():
        if options.get(name) != value:
            continue
        mode = options.get("sslmode", "prefer")
        if mode == "disable" and ("sslmode" in given or name not in given):
            raise InvalidSetting(
                f"{server}: {name}={value} needs TLS, which sslmode=disable turns off. "
                "Remove one of them, from the URL or from the PG variables."
            )
        options["sslmode"] = max(mode, least, key=MODES.index)
        if least == "verify-full":
            options.setdefault("sslrootcert", _own_file("root.crt") or "system")


def check_host(options: Mapping[str, str], host: str | None, server: str) -> None:
    local = host is None or host.startswith("/")
    if local and options.get("channel_binding") == "require":
        raise InvalidSetting(
            f"{server}: channel_binding=require needs TLS, which a Unix socket lacks. Name a host."
        )
    if options.get("sslsni") == "0" and options.get("sslmode") != "disable" and not local:
        try:
            ipaddress.ip_address(host or "")
        except ValueError:
            raise InvalidSetting(
                f"{server}: Plait cannot honour sslsni=0 or PGSSLSNI=0, since TLS is always told "
                "a host's name. Remove it, or name the host by its address."
            ) from None


def system_context(options: Mapping[str, str]) -> ssl.SSLContext | None:
    """For `sslrootcert=system`. The driver makes any other, but knows only files of roots."""
    if options.get("sslrootcert") != "system":
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    context.set_alpn_protocols(["postgresql"])
    if revoked := options.get("sslcrl") or _own_file("root.crl"):
        context.load_verify_locations(revoked)
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    if certificate := options.get("sslcert") or _own_file("postgresql.crt"):
        key = options.get("sslkey") or _own_file("postgresql.key")
        context.load_cert_chain(certificate, key, options.get("sslpassword", ""))
    if least := options.get("ssl_min_protocol_version"):
        context.minimum_version = ssl.TLSVersion[least.replace(".", "_")]
    if most := options.get("ssl_max_protocol_version"):
        context.maximum_version = ssl.TLSVersion[most.replace(".", "_")]
    return context


def _own_file(name: str) -> str | None:
    path = os.path.expanduser(f"~/.postgresql/{name}")
    return path if os.path.exists(path) else None
