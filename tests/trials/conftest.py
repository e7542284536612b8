import pytest

from durable._stores.mongo.database import LEASES, LINES


@pytest.fixture(params=["sqlite", "file", "mongodb", "postgresql"])
def fresh_url(request):
    """Gives the URL of an empty journal each time that it is called with a new folder, on each real store.

    On a server it empties one database, which is far quicker than making another with its indexes.
    """
    if request.param in ("mongodb", "postgresql"):
        return request.getfixturevalue(f"emptied_{request.param}")
    return lambda folder: f"sqlite:///{folder}/j.db" if request.param == "sqlite" else f"file://{folder}/journal"


@pytest.fixture
def emptied_mongodb(mongod):
    url = mongod.journal_url()

    def emptied(folder):
        database = client[url.rpartition("/")[2]]
        for name in (LINES, LEASES):
            database[name].delete_many({})
        return url

    with mongod.client() as client:
        yield emptied


@pytest.fixture
def emptied_postgresql(postgres, postgres_journal_url):
    def emptied(folder):
        postgres.sql("TRUNCATE durable.lines, durable.streams, durable.leases", postgres_journal_url)
        return postgres_journal_url

    return emptied
