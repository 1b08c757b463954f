"""Plait's fixtures. pytest loads this at every start, so it lies outside the package and imports
Plait only when a test asks. The fixtures are plain functions, which suit any async plugin, or none.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pytest


@pytest.fixture
def plait_sandbox(tmp_path: Path) -> Callable[..., Any]:
    """A fixture that gives `plait.testing.sandbox`, and keeps its logs in the test's `tmp_path`."""
    from plait.testing import sandbox

    return partial(sandbox, keep_in=tmp_path)


@pytest.fixture
def plait_crashtest() -> Callable[..., Any]:
    """A fixture that gives `plait.testing.crashtest`."""
    from plait.testing import crashtest

    return crashtest
