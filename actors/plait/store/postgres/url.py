"""Reading PostgreSQL's URL as psql does, with its service file and the PG variables."""

import configparser
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final, NamedTuple
from urllib.parse import parse_qsl, unquote

from plait.credentials import read_file, read_password
from plait.protocol.errors import InvalidSetting
from plait.store.postgres.options import OPTIONS, SYNONYMS, Fate
from plait.store.postgres.tls import check_host, settle_mode

CONNECT_TIMEOUT: Final = 5
_LONGEST: Final = 3600  # for connect_timeout=0
FORM: Final = "The form is postgresql://USER:PASSWORD@HOST:PORT/DATABASE."
# As in libpq, a password may hold a bare ? or #.
_URL: Final = re.compile(
    r"[\w:+]+://(?:((?:(?!\?\w+=)[^@/])*)@)?([^/?#@]*)(?:/([^?#]*))?(?:\?([^#]*))?(?:#.*)?"
)
_HOST: Final = re.compile(
    r"(?:\[([^\]]+)\]|(/.*?|[\da-fA-F]*:[\da-fA-F]*:.*|[^:\[\]]*))(?::(\d*))?"
)
_FILES: Final = {"sslrootcert", "sslcert", "sslkey", "sslcrl"}
_VERSIONS: Final = {"ssl_min_protocol_version", "ssl_max_protocol_version"}


class Host(NamedTuple):
    name: str | None  # None for the driver's default
    port: int


@dataclass(frozen=True)
class Target:
    hosts: list[Host]
    shuffled: bool
    sessions: list[str]  # the kinds of server that will do, the best first
    timeout: int  # for each host
    statements: int | None  # how many to keep prepared, if the URL says
    driver: dict[str, str] = field(repr=False)
    settings: dict[str, str] = field(repr=False)


def read_url(url: str, server: str) -> Target:
    """The files are read anew. A `ValueError` means that it is malformed."""
    given = _split(url)
    for name in given.keys() & _FILES:
        if (name, given[name]) != ("sslrootcert", "system"):
            read_file(given, name, server)
    if password := read_password(given, server):
        given["password"] = password
    given = _service(given, server) | given
    options = {n: v for n, each in OPTIONS.items() if (v := os.environ.get(each.variable))} | given
    for name in options.keys() & _VERSIONS:  # these alone may be spelled in other ways
        options[name] = options[name].upper().replace("V", "v").replace("_", ".")
    for name, value in options.items():
        _check(name, value, name in given, server)
    settle_mode(options, given, server)
    hosts = _hosts(options, server)
    for host in hosts:
        check_host(options, host.name, server)
    timeout = _number(options, "connect_timeout", server)
    statements = _number(options, "statement_cache_size", server)
    return Target(
        hosts,
        options.get("load_balance_hosts") == "random",
        _sessions(options.get("target_session_attrs"), len(hosts)),
        CONNECT_TIMEOUT if timeout is None else timeout or _LONGEST,
        0 if statements is None and options.get("pgbouncer") == "true" else statements,
        {name: value for name, value in options.items() if _fate(name) is Fate.DRIVER},
        _settings(options),
    )


def _split(url: str) -> dict[str, str]:
    if not (match := _URL.fullmatch(url.strip())):
        raise ValueError
    login, hosts, database, query = match.groups("")
    user, _, password = login.partition(":")
    parts = {"user": user, "password": password, "host": hosts, "dbname": database}
    given = {name: unquote(value) for name, value in parts.items() if value}
    asked = {SYNONYMS.get(name, name): value for name, value in parse_qsl(query)}
    # The query wins over the other parts, for the host and for its port apart.
    if hosts and asked.keys() & {"host", "port"}:
        names, ports = zip(*map(_host, given["host"].split(",")), strict=True)
        given["host"] = ",".join(names)
        if any(ports):
            given["port"] = ",".join(ports)
    return given | asked


def _service(given: Mapping[str, str], server: str) -> dict[str, str]:
    if not (name := given.get("service") or os.environ.get("PGSERVICE")):
        return {}
    paths = [os.environ.get("PGSERVICEFILE") or os.path.expanduser("~/.pg_service.conf")]
    if folder := os.environ.get("PGSYSCONFDIR"):
        paths.append(os.path.join(folder, "pg_service.conf"))
    for path in paths:
        services = configparser.ConfigParser(interpolation=None, strict=False)
        try:
            services.read(path)
        except configparser.Error:  # its words quote the line, which may be the password's
            raise InvalidSetting(f"{server}: {path} must hold [service] and name=value.") from None
        if services.has_section(name):
            return {key: value for key, value in services[name].items() if value}
    raise InvalidSetting(
        f"{server}: the service {name!r} (service= or PGSERVICE) is not in {paths[0]}. "
        "Name its file in PGSERVICEFILE."
    )


def _fate(name: str) -> Fate:
    return OPTIONS[name].fate if name in OPTIONS else Fate.SERVER


def _check(name: str, value: str, given: bool, server: str) -> None:
    if not (option := OPTIONS.get(name)):
        return
    source = f"{name}=" if given else f"{option.variable} ({name})"
    if option.fate is Fate.REFUSED:
        problem = f"Plait cannot honour {source}. Remove it."
    elif option.values and value not in option.values:
        problem = f"Plait can honour {source} only as {' or '.join(option.values)}."
    else:
        return
    raise InvalidSetting(f"{server}: {problem} {option.remedy}".rstrip())


def _host(text: str) -> tuple[str, str]:
    if not (match := _HOST.fullmatch(text)):
        raise ValueError
    return match[1] or match[2], match[3] or ""


def _hosts(options: Mapping[str, str], server: str) -> list[Host]:
    found = [_host(each) for each in options.get("host", "").split(",")]
    if "hostaddr" in options:
        if "host" in options and options.get("sslmode") == "verify-full":
            raise InvalidSetting(
                f"{server}: Plait cannot verify one name while it connects to another. "
                "Remove hostaddr= or PGHOSTADDR."
            )
        addresses = options["hostaddr"].split(",")
        found = found if "host" in options else found * len(addresses)
        found = [(new or old, port) for new, (old, port) in zip(addresses, found, strict=True)]
    ports = options.get("port", "").split(",")
    ports = ports * len(found) if len(ports) == 1 else ports
    hosts = [
        Host(name or None, int(own or port or 5432))
        for (name, own), port in zip(found, ports, strict=True)
    ]
    if not all(0 < host.port < 65536 for host in hosts):
        raise ValueError
    return hosts


def _sessions(asked: str | None, hosts: int) -> list[str]:
    if asked in (None, "any") and hosts > 1:
        return ["read-write", "any"] if asked else ["read-write"]
    return ["standby", "any"] if asked == "prefer-standby" else [asked or "any"]


def _number(options: Mapping[str, str], name: str, server: str) -> int | None:
    try:
        return max(0, int(options[name])) if name in options else None
    except ValueError:
        raise InvalidSetting(f"{server}: {name}= must be a whole number.") from None


def _settings(options: Mapping[str, str]) -> dict[str, str]:
    settings = {name: value for name, value in options.items() if _fate(name) is Fate.SERVER}
    if name := options.get("fallback_application_name"):
        settings.setdefault("application_name", name)
    # The default is not sent, since a pooler would refuse it.
    if (schema := options.get("schema", "public")) != "public":
        settings.setdefault("search_path", '"{}"'.format(schema.replace('"', '""')))
    return settings
