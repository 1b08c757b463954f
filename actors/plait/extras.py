"""Libraries that only some users need. They load on first use."""

import importlib
import json
import shlex
from typing import Any

from plait.protocol.errors import InvalidSetting


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise InvalidSetting(
            f"This needs {module}, which is not installed. Run: {install_command(extra)}"
        ) from None


def install_command(extra: str) -> str:
    return f"pip install {_with(extra)}"


def _with(extra: str) -> str:
    """Plait with this extra, from wherever it came: on an index, the name may be another's."""
    from importlib.metadata import distribution
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    origin = json.loads(distribution("plait").read_text("direct_url.json") or "{}")
    if not (url := origin.get("url")):
        return shlex.quote(f"plait[{extra}]")
    if origin.get("dir_info", {}).get("editable"):
        return "-e " + shlex.quote(f"{url2pathname(urlsplit(url).path)}[{extra}]")
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return shlex.quote(f"plait[{extra}] @ {url}")
