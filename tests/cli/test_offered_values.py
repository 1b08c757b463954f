"""The value that an offered command gives as an example."""

from typing import Literal

import pytest
from pydantic import TypeAdapter

from plait import File
from plait.cli.examples import example_of


@pytest.mark.parametrize(
    ("hint", "json", "options"),
    [
        (list[File], '["PATH"]', ["--file", "PATH"]),
        (File | None, '"PATH"', ["--file", "PATH"]),
        (Literal["PATH", "HOME"], '"PATH"', []),
    ],
)
def test_only_a_file_is_offered_with_its_option(hint, json, options):
    assert example_of(TypeAdapter(hint).json_schema()) == (json, options)
