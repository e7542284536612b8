import pytest

from durable._stores.mongo_database import LEASES, LINES


@pytest.fixture(params=["sqlite", "file", "mongodb"])
def fresh_url(request):
    """Gives the URL of an empty journal each time that it is called with a new folder, on each real store."""
    if request.param != "mongodb":
        yield lambda folder: f"sqlite:///{folder}/j.db" if request.param == "sqlite" else f"file://{folder}/journal"
        return
    mongod = request.getfixturevalue("mongod")
    url = mongod.journal_url()

    def emptied(folder):
        """Emptying a database is far quicker than making one with its indexes."""
        database = client[url.rpartition("/")[2]]
        for name in (LINES, LEASES):
            database[name].delete_many({})
        return url

    with mongod.client() as client:
        yield emptied
