"""Reading what `plait crashtest --json` wrote."""

import json
from pathlib import Path

from plait.audit.site.record import Crashtest
from plait.protocol.errors import InvalidValue
from plait.protocol.names import short_digest


def read_crashtest(path: Path, now: float) -> tuple[str, Crashtest]:
    """The report, under a key that the same report always gets."""
    try:
        report = json.loads(path.read_bytes())
        trials = [each | {"place": _place(**each["boundary"])} for each in report["trials"]]
        ok = report["ok"] and not any(each["problems"] for each in trials)
        own = {"trials": trials, "ok": ok, "published": now, "withheld": False}
        test = Crashtest.model_validate(report | own)
    except OSError as error:
        raise InvalidValue(f"Cannot read {path}: {error.strerror}. Check --crashtest.") from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InvalidValue(
            f"{path} is not a crash test's report. Make one with `plait crashtest APP --json`."
        ) from None
    return short_digest(json.dumps(report, sort_keys=True)), test


def _place(when: str, kind: str, run: str, step: str, node: str, nth: int) -> str:
    place = "::".join(filter(None, [run, step]))
    parts = [when, kind, nth > 1 and f"#{nth}", node and f"of {node}", place and f"[{place}]"]
    return " ".join(part for part in parts if part)
