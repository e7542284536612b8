"""Every spelling of a URL reaches the same journal, and no error or log shows a password."""

import logging
import traceback
from urllib.parse import quote

import pytest

from durable import StoreError
from durable.store import Append
from tests.stores.rig import child, opened
from tests.support.mongod import free_port

AWKWARD = "hun@ter:2 #?&=é"


def test_every_spelling_reaches_the_same_journal_and_is_logged_without_its_password(postgres, url, role, caplog):
    parts = {"user": role(AWKWARD, "SUPERUSER"), "raw": AWKWARD, "password": quote(AWKWARD, safe="")}
    parts |= {"live": postgres.address, "port": postgres.port, "dead": f"127.0.0.1:{free_port()}"}
    parts |= {"db": url.rpartition("/")[2], "folder": postgres.folder, "socket": quote(str(postgres.folder), safe="")}
    spellings = [
        "postgresql://{user}:{password}@{live}/{db}",
        " POSTGRES://{user}:{raw}@{live}/{db}/\n",
        "postgresql+psycopg://{user}:{password}@{live}/{db}?sslmode=prefer&pool_size=2&timeout=7.5",
        "postgresql+psycopg2://{user}:{password}@{live}/{db}?options=-c%20search_path%3Delsewhere",
        "postgresql+asyncpg://{user}:{password}@{live}/{db}?ssl=disable",
        "postgresql://{live}/{db}?user={user}&password={password}",
        "postgresql://{live}?dbname={db}&user={user}&password={password}",
        "postgresql://{user}:{password}@{dead},{live}/{db}?target_session_attrs=read-write",
        "postgresql+psycopg://{user}:{password}@/{db}?host={dead}&host={live}",
        "postgresql://{user}:{password}@/{db}?host={folder}&port={port}",
        "postgresql://{user}:{password}@{socket}:{port}/{db}",
    ]
    with caplog.at_level(logging.DEBUG), caplog.at_level(logging.DEBUG, "durable"):
        for position, spelling in enumerate(spellings):
            with opened(spelling.format(**parts)) as store:
                assert store.append(Append("s", position, b"x")), spelling
    assert f"Journal: postgresql://{postgres.address}/{parts['db']}, namespace 'default'" in caplog.messages
    assert "hun" not in caplog.text


@pytest.mark.parametrize(
    ("template", "named"),
    [
        ("postgresql://app:hunter2@{live}/postgres", "password authentication failed"),
        ("postgresql+psycopg://app:hunter2@{live}/postgres", "password authentication failed"),
        ("postgres://{live}/postgres?user=app&password=hunter2", "password authentication failed"),
        ("postgres://app:x@hunter2@{live}/postgres", "password authentication failed"),
        ("postgres://app:x?hunter2#y@{live}/postgres", "password authentication failed"),
        ("postgres://hunter2:hunter2@{live}/postgres", "password authentication failed"),
        ("postgresql://postgres:hunter2@{live}/missing", '"missing" does not exist'),
        ("postgresql://app:hunter2@{dead}/db", "cannot be reached"),
        ("postgresql://app:hunter2@{dead},{dead}/db?sslpassword=hunter2x", "cannot be reached"),
        ("postgresql://app:hunter2@/db?host={folder}&port=1", "cannot be reached"),
        ("postgresql://app:hunter2@{live}/db?sslmode=require", "SSL"),
        ("postgresql://app:hunter2@{live}/db?sslmode=hunter2", "sslmode"),
        ("postgresql://app:hunter2@{live}/db?connect_timeout=soon", "connect_timeout"),
        ("postgresql://app:hunter2@{live}/db?pgbouncer=true", "'pgbouncer'"),
        ("postgresql://app:hunter2@{live}/db?pool_size=1", "from 2 up"),
        ("postgresql://app:hunter2@{live}/db?timeout=0", "above 0"),
        ("postgresql://app:hunter2/x@{live}/db", "%2F"),
        ("postgresql://app:12/hunter2@{live}/db", "%2F"),
        ("postgresql://app:12/x?hunter2=y@{live}/db", "%2F"),
        ("postgresql://app:hunter2%zz@{live}/db", "%25"),
        ("postgresql://app:hunter2%00@{live}/db", "cannot be read"),
        ("postgresql://app:hunter2\udc80@{live}/db", "cannot be read"),
        ("postgresql://app:hunter2/db", "cannot be read"),
        ("postgresql://{live}?user=app&password=x@hunter2", "password authentication failed"),
        ("postgresql://{live}/db?password=x&hunter2", "%26"),
        ("postgresql://{live}/db?password=x&hunter2=y", "%26"),
        ("postgresql://{live}/db&password=hunter2", "cannot be read"),
        ("postgresql://{live}/db;password=hunter2", "cannot be read"),
        ("postgresql://{live}/db?sslmode=disable;password=hunter2", "cannot be read"),
        ("postgresql://{live}/db?sslmode=disable?password=hunter2", "cannot be read"),
        ("postgresql://{live}/db?port=hunter2", "cannot be read"),
        ("host=127.0.0.1 password=hunter2", "no scheme"),
        ("jdbc:postgresql://{live}/db?password=hunter2", "plain scheme"),
        ("postgress://app:hunter2@{live}/db", "No store has the URL scheme"),
    ],
)
def test_an_error_names_its_cause_and_no_password(postgres, template, named):
    url = template.format(live=postgres.address, dead=f"127.0.0.1:{free_port()}", folder=postgres.folder)
    with pytest.raises(StoreError, match=named) as caught:
        opened(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_without_psycopg_the_error_names_the_extra():
    code = """
        sys.modules["psycopg"] = None
        try:
            open_store("postgresql://127.0.0.1:1/db", namespace="default", create=False)
        except StoreError as error:
            print(error)
    """
    assert "durable-kit[postgres]" in child(code)
