import uuid

import pytest


@pytest.fixture
def url(postgres_url):
    return postgres_url


@pytest.fixture
def role(postgres, url):
    """Makes a role with a password and no rights."""

    def make(password="hunter2", options=""):
        name = f"app_{uuid.uuid4().hex[:8]}"
        postgres.sql(f"CREATE ROLE {name} LOGIN PASSWORD $${password}$$ {options}")
        return name

    return make
