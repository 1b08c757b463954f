import pytest

from tests.support.console import serving


@pytest.fixture
async def site(tmp_path):
    async with serving(tmp_path) as site:
        yield site
