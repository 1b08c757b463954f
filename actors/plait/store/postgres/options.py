"""What becomes of each option in PostgreSQL's URL: libpq's, up to 18, and other clients'.

A name that is not here is a server setting, which the server takes or refuses by name.
"""

from enum import Enum, auto
from typing import Final, NamedTuple


class Fate(Enum):
    DRIVER = auto()  # asyncpg honours it
    SERVER = auto()  # the server does
    PLAIT = auto()  # Plait does
    DROPPED = auto()  # it is harmless, with one of its `values` if it has any
    REFUSED = auto()


class Option(NamedTuple):
    fate: Fate
    variable: str = ""  # read when neither the URL nor its service gives the option
    values: tuple[str, ...] = ()  # any other is refused
    remedy: str = ""


MODES: Final = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_DEMANDS: Final = ("disable", "prefer", "require")
_VERSIONS: Final = ("TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3")
_SESSIONS: Final = ("any", "read-write", "read-only", "primary", "standby", "prefer-standby")
_VERIFY: Final = "To be sure of the server, use sslmode=verify-full with sslrootcert=."
_LOG_IN: Final = "Log in with a password or a certificate."

OPTIONS: Final = {
    # Where, and as whom.
    "host": Option(Fate.PLAIT, "PGHOST"),
    "hostaddr": Option(Fate.PLAIT, "PGHOSTADDR"),
    "port": Option(Fate.PLAIT, "PGPORT"),
    "service": Option(Fate.PLAIT, "PGSERVICE"),
    "connect_timeout": Option(Fate.PLAIT, "PGCONNECT_TIMEOUT"),
    "load_balance_hosts": Option(Fate.PLAIT, "PGLOADBALANCEHOSTS", ("disable", "random")),
    "target_session_attrs": Option(Fate.PLAIT, "PGTARGETSESSIONATTRS", _SESSIONS),
    "dbname": Option(Fate.DRIVER, "PGDATABASE"),
    "user": Option(Fate.DRIVER, "PGUSER"),
    "password": Option(Fate.DRIVER, "PGPASSWORD"),
    "passfile": Option(Fate.DRIVER, "PGPASSFILE"),
    "krbsrvname": Option(Fate.DRIVER, "PGKRBSRVNAME"),
    "gsslib": Option(Fate.DRIVER, "PGGSSLIB", ("gssapi", "sspi")),
    # What protects the connection.
    "sslmode": Option(Fate.DRIVER, "PGSSLMODE", MODES),
    "sslrootcert": Option(Fate.DRIVER, "PGSSLROOTCERT"),
    "sslcert": Option(Fate.DRIVER, "PGSSLCERT"),
    "sslkey": Option(Fate.DRIVER, "PGSSLKEY"),
    "sslpassword": Option(Fate.DRIVER),
    "sslcrl": Option(Fate.DRIVER, "PGSSLCRL"),
    "sslnegotiation": Option(Fate.DRIVER, "PGSSLNEGOTIATION", ("postgres", "direct")),
    "ssl_min_protocol_version": Option(Fate.DRIVER, "PGSSLMINPROTOCOLVERSION", _VERSIONS),
    "ssl_max_protocol_version": Option(Fate.DRIVER, "PGSSLMAXPROTOCOLVERSION", _VERSIONS),
    "channel_binding": Option(Fate.PLAIT, "PGCHANNELBINDING", _DEMANDS),
    "requiressl": Option(Fate.PLAIT, "PGREQUIRESSL", ("0", "1")),
    "sslsni": Option(Fate.PLAIT, "PGSSLSNI", ("0", "1")),
    "gssencmode": Option(Fate.DROPPED, "PGGSSENCMODE", ("disable", "prefer"), _VERIFY),
    "sslcertmode": Option(Fate.DROPPED, "PGSSLCERTMODE", ("allow",)),
    "min_protocol_version": Option(Fate.DROPPED, "PGMINPROTOCOLVERSION", ("3.0",)),
    "require_auth": Option(Fate.REFUSED, "PGREQUIREAUTH", remedy=_VERIFY),
    "requirepeer": Option(Fate.REFUSED, "PGREQUIREPEER", remedy=_VERIFY),
    "sslcrldir": Option(Fate.REFUSED, "PGSSLCRLDIR", remedy="Name one file of lists in sslcrl=."),
    # The rest of libpq's.
    "options": Option(Fate.SERVER),
    "application_name": Option(Fate.SERVER),
    "tcp_user_timeout": Option(Fate.SERVER),
    "fallback_application_name": Option(Fate.PLAIT),
    "client_encoding": Option(Fate.DROPPED),  # Python's text has none
    "keepalives": Option(Fate.DROPPED),  # Plait's own timeouts find a dead connection
    "keepalives_idle": Option(Fate.DROPPED),
    "keepalives_interval": Option(Fate.DROPPED),
    "keepalives_count": Option(Fate.DROPPED),
    "sslcompression": Option(Fate.DROPPED),
    "sslkeylogfile": Option(Fate.DROPPED),
    "max_protocol_version": Option(Fate.DROPPED),
    "gssdelegation": Option(Fate.DROPPED, values=("0",)),
    "replication": Option(Fate.DROPPED, values=("0", "false", "off", "no")),
    "scram_client_key": Option(Fate.REFUSED, remedy=_LOG_IN),
    "scram_server_key": Option(Fate.REFUSED, remedy=_LOG_IN),
    "oauth_issuer": Option(Fate.REFUSED, remedy=_LOG_IN),
    "oauth_client_id": Option(Fate.REFUSED, remedy=_LOG_IN),
    "oauth_client_secret": Option(Fate.REFUSED, remedy=_LOG_IN),
    "oauth_scope": Option(Fate.REFUSED, remedy=_LOG_IN),
    # Plait's own.
    "password_file": Option(Fate.PLAIT),
    "statement_cache_size": Option(Fate.PLAIT),
    # Prisma's and Supabase's.
    "pgbouncer": Option(Fate.PLAIT, values=("true", "false")),
    "schema": Option(Fate.PLAIT),
    "sslaccept": Option(Fate.PLAIT, values=("strict", "accept_invalid_certs")),
    "sslidentity": Option(Fate.REFUSED, remedy="Name PEM files in sslcert= and sslkey=."),
    "connection_limit": Option(Fate.DROPPED),  # these size another client's pool
    "pool_timeout": Option(Fate.DROPPED),
    "socket_timeout": Option(Fate.DROPPED),
    "max_connection_lifetime": Option(Fate.DROPPED),
    "max_idle_connection_lifetime": Option(Fate.DROPPED),
    "supa": Option(Fate.DROPPED),
    "workaround": Option(Fate.DROPPED),
    # JDBC's, SQLAlchemy's and node-postgres's.
    "ssl": Option(Fate.PLAIT, values=("true", "1", "false", "0", *MODES)),
    "sslfactory": Option(
        Fate.DROPPED, values=("org.postgresql.ssl.NonValidatingFactory",), remedy=_VERIFY
    ),
    "prepareThreshold": Option(Fate.DROPPED),
    "tcpKeepAlive": Option(Fate.DROPPED),
    "uselibpqcompat": Option(Fate.DROPPED),
}

SYNONYMS: Final = {
    "database": "dbname",
    "ApplicationName": "application_name",
    "channelBinding": "channel_binding",
    "connectTimeout": "connect_timeout",
    "currentSchema": "search_path",
    "gssEncMode": "gssencmode",
    "requireAuth": "require_auth",
    "sslNegotiation": "sslnegotiation",
    "prepared_statement_cache_size": "statement_cache_size",
}
