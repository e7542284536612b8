import pytest

from tests.web.conftest import chromium


@pytest.fixture(scope="package")
def browser():
    yield from chromium()
