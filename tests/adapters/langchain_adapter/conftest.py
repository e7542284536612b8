import pytest

from tests.support.model_server import ModelServer


@pytest.fixture
def server():
    with ModelServer() as made:
        yield made


@pytest.fixture(params=["invoke", "ainvoke"])
def mode(request):
    return request.param
