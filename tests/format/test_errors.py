"""A handler learns the same from a replayed error, in a new process, as it did from the live one."""

import base64
import json
import re
import socket
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pydantic
import pytest

import durable
from durable._format import codec, identity
from durable._format.stand_ins import kind_name
from tests.support.world import World

SECRET = "plainwordsthatnomaskknows"
KEY = "made0up1key2value3"
PROGRAM = """
import inspect
URL, DEAD, SECRET, KEY = (os.environ[name] for name in ("URL", "DEAD", "HIDDEN", "SHOWN"))
HEADERS = {"X-Shop-Pin": SECRET, "Authorization": f"Bearer {KEY}"}

def root(error):
    while before := error.__cause__ or error.__context__:
        error = before
    return error

async def main():
    step, is_async = durable_step(fail), inspect.iscoroutinefunction(fail)
    async with journal.run("r"):
        try:
            await step() if is_async else step()
        except caught() as error:
            found = [type(error).__name__, re.sub("0x\\\\w+", "", str(error)), learn(error)]
        did(json.dumps(found))
        die_once()
"""
S3 = """
import functools, boto3, botocore.config

@functools.cache
def client(name="s3"):
    keys = {"aws_access_key_id": "made up", "aws_secret_access_key": SECRET, "aws_session_token": KEY}
    config = botocore.config.Config(retries={"total_max_attempts": 1})
    return boto3.Session().client(name, "us-east-1", endpoint_url=URL, config=config, **keys)
"""
# The libraries that each needs, its program, and what its handler must learn.
CASES = {
    "requests": (
        "requests",
        """
        def fail(): requests.post(f"{URL}/a?key={KEY}", headers=HEADERS, data=SECRET).raise_for_status()
        caught = lambda: requests.HTTPError
        def learn(error):
            with error.response as reply:
                return [reply.status_code, reply.ok, reply.json(), reply.headers["retry-after"], error.request.method]
        """,
        [404, False, {"error": "gone"}, "7", "POST"],
    ),
    "requests, refused": (
        "requests",
        """
        def fail(): requests.get(f"{DEAD}/a?key={KEY}", headers=HEADERS)
        caught = lambda: requests.ConnectionError
        learn = lambda error: [error.response, type(error.args[0].reason).__name__, type(root(error)).__name__]
        """,
        [None, "NewConnectionError", "ConnectionRefusedError"],
    ),
    "httpx": (
        "httpx",
        """
        async def fail():
            async with httpx.AsyncClient() as client:
                (await client.get(f"{URL}/a?key={KEY}", headers=HEADERS)).raise_for_status()
        caught = lambda: httpx.HTTPStatusError
        learn = lambda error: [error.response.json(), error.response.headers["retry-after"], error.request.url.path]
        """,
        [{"error": "gone"}, "7", "/a"],
    ),
    "httpx, whose causes are loaded only by a request": (
        "httpx",
        """
        def fail(): httpx.get(DEAD, headers=HEADERS)
        caught = lambda: httpx.ConnectError
        learn = lambda error: [error.request.method, type(error.__cause__).__module__]
        """,
        ["GET", "httpcore"],
    ),
    "urllib": (
        "urllib.request",
        """
        def fail(): urllib.request.urlopen(urllib.request.Request(f"{URL}/a?key={KEY}", headers=HEADERS))
        caught = lambda: urllib.error.HTTPError
        def learn(error):
            with error:
                return [error.status, json.load(error), error.headers["retry-after"], error.getheader("retry-after")]
        """,
        [404, {"error": "gone"}, "7", "7"],
    ),
    "urllib, refused": (
        "urllib.request",
        """
        def fail(): urllib.request.urlopen(DEAD)
        caught = lambda: urllib.error.URLError
        learn = lambda error: [type(error.reason).__name__, error.reason is error.args[0] is error.__context__]
        """,
        ["ConnectionRefusedError", True],
    ),
    "aiohttp": (
        "aiohttp",
        """
        async def fail():
            async with aiohttp.ClientSession(raise_for_status=True) as session:
                await session.get(f"{URL}/a?key={KEY}", headers=HEADERS)
        caught = lambda: aiohttp.ClientResponseError
        learn = lambda error: [error.status, error.headers["retry-after"], error.request_info.url.path]
        """,
        [404, "7", "/a"],
    ),
    "aiohttp, refused": (
        "aiohttp",
        """
        async def fail():
            async with aiohttp.ClientSession() as session:
                await session.get(DEAD, headers=HEADERS)
        caught = lambda: aiohttp.ClientConnectorError
        learn = lambda error: [error.host, type(error.os_error).__name__]
        """,
        ["127.0.0.1", "ConnectionRefusedError"],
    ),
    "botocore, with a client that the handler is the first to make": (
        "boto3",
        S3
        + """
def fail(): client().get_object(Bucket="bucket", Key="a")
caught = lambda: client().exceptions.NoSuchKey
learn = lambda error: [error.response["Error"]["Code"], isinstance(error, client().exceptions.NoSuchBucket)]
""",
        ["NoSuchKey", False],
    ),
    "botocore, where two services have one name": (
        "boto3",
        S3
        + """
other = client("kinesis").exceptions.ResourceNotFoundException
own = client("dynamodb").exceptions.ResourceNotFoundException
def fail(): client("dynamodb").describe_table(TableName="table")
caught = lambda: own
learn = lambda error: [error.operation_name, isinstance(error, other)]
""",
        ["DescribeTable", False],
    ),
    "tenacity": (
        "tenacity",
        """
        def fail(): tenacity.Retrying(stop=tenacity.stop_after_attempt(2))(open, "missing")
        caught = lambda: tenacity.RetryError
        learn = lambda error: [error.last_attempt.attempt_number, error.last_attempt.exception().filename]
        """,
        [2, "missing"],
    ),
    "subprocess": (
        "subprocess",
        """
        def fail():
            command = ["sh", "-c", "echo no >&2; exit 3", "--password", SECRET, "--token", KEY]
            subprocess.run(command, check=True, capture_output=True)
        caught = lambda: subprocess.CalledProcessError
        learn = lambda error: [error.returncode, error.stderr.decode(), error.cmd[3:]]
        """,
        [3, "no\n", ["--password", "***", "--token", "***"]],
    ),
    "a group, with a class from inside the step": (
        "os",
        """
        async def fail():
            class Declined(LookupError):
                def __str__(self): return f"declined {self.args[0]}"
            async def one(): raise Declined(51)
            async def other(): os.rename("from", "to")
            async with asyncio.TaskGroup() as group:
                group.create_task(one()), group.create_task(other())
        caught = lambda: ExceptionGroup
        def learn(error):
            return [str(error.subgroup(LookupError).exceptions[0]), error.subgroup(OSError).exceptions[0].filename2]
        """,
        ["declined 51", "to"],
    ),
    "a class that is made when it is raised": (
        "os",
        """
        def fail(): raise type("Fault42", (ConnectionError,), {})(42, "remote")
        caught = lambda: ConnectionError
        learn = lambda error: error.errno
        """,
        42,
    ),
    "an error that replaces one which says too much": (
        "os",
        """
        def fail():
            try:
                open(SECRET)
            except OSError:
                raise LookupError("no such account")
        caught = lambda: LookupError
        learn = lambda error: [isinstance(root(error), FileNotFoundError), root(error).errno]
        """,
        [True, 2],
    ),
}


class Gone(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.rfile.read(int(self.headers.get("content-length", 0)))
        body = '{"error": "gone"}'
        if self.path.startswith("/bucket"):
            body = f"<Error><Code>NoSuchKey</Code><Token-0>{self.headers['x-amz-security-token']}</Token-0></Error>"
        elif "x-amz-target" in self.headers:
            body = '{"__type": "ResourceNotFoundException"}'
        self.send_response(404)
        for header in (("Retry-After", 7), ("Set-Cookie", f"id={SECRET}"), ("Content-Length", len(body))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body.encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Gone) as made:
        made.requests = 0
        threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()
        yield made
        made.shutdown()


@pytest.fixture
def live_and_replayed(tmp_path, server):
    """What the handler of a program learns before a kill and after it. No secret may be on record."""

    def run(library, program, **more):
        pytest.importorskip(library)
        with World(f"sqlite:///{tmp_path}/journal.db", tmp_path) as world, socket.socket() as dead:
            dead.bind(("127.0.0.1", 0))
            urls = {"URL": server.server_port, "DEAD": dead.getsockname()[1]}
            settings = {name: f"http://127.0.0.1:{port}" for name, port in urls.items()} | more
            settings |= {"HIDDEN": SECRET, "SHOWN": KEY, "no_proxy": "*", "AWS_EC2_METADATA_DISABLED": "true"}
            settings |= dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), "/dev/null")
            world.write(f"import re, {library}\n", PROGRAM, program)
            ending = world.call("main()", **settings)
            assert ending.killed, ending.message
            requests = server.requests
            ending = world.call("main()", **settings)
            assert ending.error is None, ending.message
            assert server.requests == requests and world.journal.show("r").events[1].attempt == 1
            stored = json.dumps(world.journal.export("r"))
            stored += str([base64.b64decode(each) for each in re.findall(r'"bytes", "of": "([^"]*)"', stored)])
            assert SECRET not in stored and KEY not in stored
            return [json.loads(line) for line in world.did]

    return run


@pytest.mark.parametrize(("library", "program", "expected"), CASES.values(), ids=CASES)
def test_a_handler_learns_the_same_on_a_replay(live_and_replayed, library, program, expected):
    live, replayed = live_and_replayed(library, program)
    assert replayed == live and live[2] == expected


def test_a_handler_reads_the_details_of_mongodbs_errors_on_a_replay(live_and_replayed, mongod):
    program = """
        def fail():
            things = pymongo.MongoClient(os.environ["MONGO"]).get_default_database().things
            thing = {"n": 1}
            things.insert_one(thing)
            errors = []
            for write in (lambda: things.insert_one(thing), lambda: things.insert_many([thing])):
                try:
                    write()
                except pymongo.errors.PyMongoError as error:
                    errors.append(error)
            raise errors[1] from errors[0]
        caught = lambda: pymongo.errors.BulkWriteError
        def learn(error):
            one = error.__cause__
            return [error.details["writeErrors"][0]["code"], error.timeout, one.code, ours(one)]
        ours = lambda error: type(error.details["keyValue"]["_id"]).__name__
    """
    live, replayed = live_and_replayed("pymongo", program, MONGO=mongod.journal_url())
    assert replayed == live and live[2] == [11000, False, 11000, "ObjectId"]


def again(error):
    return codec.decode(codec.encode_error(error, "error"))


class Pool:
    def __repr__(self):
        return f"Pool({SECRET})"


def test_a_part_with_no_stored_form_takes_nothing_else_with_it_and_says_so_when_it_is_used():
    error = RuntimeError("failed")
    error.details = {"code": 7, "pool": Pool()}
    back = again(again(error))
    assert back.details["code"] == 7 and SECRET.encode() not in bytes(codec.encode(error))
    with pytest.raises(AttributeError, match="Pool is part of a replayed error"):
        back.details["pool"].size  # noqa: B018


def test_an_error_with_such_a_part_has_the_same_text_and_digest_on_a_replay():
    error = RuntimeError("failed", object())
    error.pool = Pool()
    back = again(error)
    assert (str(back), repr(back), identity.digest(back)) == (str(error), repr(error), identity.digest(error))


def test_a_value_that_cannot_be_built_without_such_a_part_is_left_out_whole():
    back = again(LookupError(defaultdict(lambda: 0), pydantic.SecretStr(SECRET)))
    assert type(back) is LookupError and SECRET not in repr(back)
    assert [kind_name(item) for item in back.args] == ["defaultdict", "SecretStr"]


def test_an_attribute_that_the_error_does_not_show_is_never_printed():
    class Query:
        def __repr__(self):
            printed.append(self)
            return "rows"

    error, printed = RuntimeError("failed"), []
    error.query = Query()
    assert repr(again(error).query) == "<Query>" and not printed


def test_a_body_that_is_masked_reads_the_same_live_and_on_a_replay():
    httpx = pytest.importorskip("httpx")
    response = httpx.Response(422, json={"password": "is too short"}, request=httpx.Request("GET", "http://127.0.0.1"))
    error = httpx.HTTPStatusError(response.text, request=response.request, response=response)
    assert again(error).response.text == response.text == '{"password":"***"}'


def test_wrappers_of_wrappers_are_stored_once_each_and_a_cycle_is_cut():
    error = first = KeyError("first")
    for _ in range(25):
        inner, error = error, RuntimeError(error)
        error.original = error.__cause__ = inner
    first.wrapper = error
    assert len(codec.encode(error)) < 10_000
    back = again(error)
    while back.__cause__:
        assert back.original is back.args[0] is back.__cause__
        back = back.original
    assert (type(back), back.args) == (KeyError, ("first",))


@pytest.mark.parametrize("bases", [None, ["this:Base", "builtins:Exception"], ["subprocess:Popen"]])
def test_nothing_stands_in_for_a_class_that_a_handler_could_name_and_nothing_is_imported(capsys, bases):
    tree = {"args": [], "attributes": {}, "text": "Error"} | ({"bases": bases} if bases else {})
    with pytest.raises(durable.NotRecordable):
        codec.decode(codec.from_tree({"$": "exception this:Error", "of": tree}))
    assert not capsys.readouterr().out
