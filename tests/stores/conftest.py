import uuid

import pytest


@pytest.fixture
def fresh(request, tmp_path):
    """Makes the URL of a journal that does not exist yet, given its kind."""

    def url(kind):
        if kind == "mongo":
            return request.getfixturevalue("mongod").url()
        if kind == "postgres":
            server = request.getfixturevalue("postgres")
            made = server.url()
            request.addfinalizer(lambda: server.drop(made))
            return made
        return f"{'sqlite:///' if kind == 'sqlite' else 'file://'}{tmp_path}/{uuid.uuid4().hex}"

    return url
