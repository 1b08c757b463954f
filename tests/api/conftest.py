import pytest

from tests.support.api import serving


@pytest.fixture
def settings(tmp_path):
    return {"log": f"sqlite:///{tmp_path / 'plait.db'}"}


@pytest.fixture
async def api(settings):
    async with serving(settings) as api:
        yield api
