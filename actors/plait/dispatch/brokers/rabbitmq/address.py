"""What a broker's URL says: its nodes, its login and its certificates."""

import re
import ssl
from contextlib import suppress

from yarl import URL

from plait.credentials import read_file, read_password
from plait.protocol.errors import InvalidSetting
from plait.urls import redact

_FILES = ("cafile", "certfile", "keyfile")
# An @ after the hosts is the end of a password that was cut short by / ? or #.
_PARTS = re.compile(r"(\w+://(?:[^/?#]*@)?)([^/?#@]+)([^@]*)")


def parse(url: str, heartbeat: int) -> list[URL]:
    """One URL for each node."""
    nodes = []
    if match := _PARTS.fullmatch(url):
        login, hosts, rest = match.groups()
        with suppress(ValueError):
            nodes = [URL(login + host + rest) for host in hosts.split(",")]
    if not nodes or not all(node.host and node.port != 0 for node in nodes):
        raise InvalidSetting(
            f"The broker URL {redact(url)!r} is malformed. Write amqp://user:password@host:5672/"
            "vhost, with commas between a cluster's hosts, and percent-encode any / ? # or @ "
            "inside a part."
        )
    options = nodes[0].query
    if nodes[0].scheme != "amqps" and any(name in options for name in _FILES):
        raise InvalidSetting(
            f"The broker URL {redact(url)!r} names a certificate, but amqp:// is not encrypted. "
            "Write amqps://."
        )
    return [node.update_query(heartbeat=options.get("heartbeat", heartbeat)) for node in nodes]


def with_password(node: URL, server: str) -> URL:
    password = read_password(node.query, server)
    return node.with_password(password) if password else node


def tls_context(node: URL, server: str) -> ssl.SSLContext | None:
    """It always verifies the server. The files are read anew, since certificates get renewed."""
    if node.scheme != "amqps":
        return None
    options = node.query
    for name in options.keys() & _FILES:
        read_file(options, name, server)
    context = ssl.create_default_context(cafile=options.get("cafile"))
    if "certfile" in options:
        # Without a password, OpenSSL would wait for one to be typed.
        context.load_cert_chain(options["certfile"], options.get("keyfile"), password="")
    return context
