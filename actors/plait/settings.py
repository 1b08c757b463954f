"""Settings. An argument wins over its PLAIT_ variable, and that over the default."""

import os
from dataclasses import dataclass, field

from plait.protocol.durations import Duration, seconds
from plait.protocol.errors import InvalidSetting, InvalidValue
from plait.protocol.names import safe_namespace
from plait.protocol.values import MAX_VALUE

DEFAULT_LOG = "sqlite:///plait.db"
MIN_LEASE = 0.1
MAX_VALUE_CEILING = 64 << 20  # eight times this must fit one database value
MAX_FILE = 2 << 30
MAX_FILE_CEILING = 64 << 30  # S3 takes 10,000 parts


@dataclass(frozen=True)
class Settings:
    log: str = field(default=DEFAULT_LOG, repr=False)
    broker: str | None = field(default=None, repr=False)
    namespace: str = "default"
    lease: float = 10.0
    max_value: int = MAX_VALUE
    signing_key: str | None = field(default=None, repr=False)
    encryption_key: str | None = field(default=None, repr=False)
    files: str | None = field(default=None, repr=False)
    max_file: int = MAX_FILE

    @classmethod
    def read(
        cls,
        log: str | None = None,
        broker: str | None = None,
        namespace: str | None = None,
        lease: Duration | None = None,
        max_value: int | None = None,
        signing_key: str | os.PathLike[str] | None = None,
        encryption_key: str | os.PathLike[str] | None = None,
        files: str | None = None,
        max_file: int | None = None,
    ) -> "Settings":
        try:
            lease = seconds(_setting(lease, "LEASE", 10.0), "The lease (PLAIT_LEASE)")
        except InvalidValue as error:
            raise InvalidSetting(str(error)) from None
        currency()  # so that a bad one is refused at the start
        if lease < MIN_LEASE:
            raise InvalidSetting(f"The lease (PLAIT_LEASE) must be at least {MIN_LEASE} s.")
        return cls(
            str(_setting(log, "LOG", DEFAULT_LOG)),
            str(_setting(broker, "BROKER", "")) or None,
            safe_namespace(str(_setting(namespace, "NAMESPACE", "default")) or "default"),
            lease,
            _size(max_value, "MAX_VALUE", MAX_VALUE, MAX_VALUE_CEILING),
            _file(signing_key, "SIGNING_KEY"),
            _file(encryption_key, "ENCRYPTION_KEY"),
            str(_setting(files, "FILES", "")) or None,
            _size(max_file, "MAX_FILE", MAX_FILE, MAX_FILE_CEILING),
        )


def currency() -> str:
    """The unit in which models are priced. It is only shown, and nothing is converted."""
    unit = str(_setting(None, "CURRENCY", "USD"))
    if len(unit) > 16 or not unit.isprintable():
        raise InvalidSetting("PLAIT_CURRENCY must be a unit of up to 16 characters, such as EUR.")
    return unit


def _size(given: int | None, name: str, default: int, ceiling: int) -> int:
    size = str(_setting(given, name, default))
    if not size.isdecimal() or len(size) > 12 or not 0 < int(size) <= ceiling:
        raise InvalidSetting(f"PLAIT_{name} must be a number of bytes, up to {ceiling}.")
    return int(size)


def _file(given: str | os.PathLike[str] | None, name: str) -> str | None:
    return str(_setting(None if given is None else os.fspath(given), name, "")) or None


def _setting(given: Duration | None, name: str, default: Duration) -> Duration:
    return os.environ.get(f"PLAIT_{name}", "").strip() or default if given is None else given
