import pytest


@pytest.fixture(params=["warm", "cold"])
def either(request):
    if request.param == "cold":
        request.getfixturevalue("cold")
