"""Libraries that only some users need. They load on first use."""

import importlib
from typing import Any

from plait.core.errors import InvalidSetting


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise InvalidSetting(
            f"This needs {module}, which is not installed. "
            f"In Plait's checkout, run: pip install '.[{extra}]'"
        ) from None
