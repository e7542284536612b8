"""Who gets in."""

import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from durable import DurableError
from durable.web import create_app, serve
from durable.web._routes import console as unguarded
from tests.web.rig import Shop, mounted, start_console

on_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


def every_request(journal, approval_id):
    for route in unguarded(journal).routes:
        path = route.path.replace("{id}", approval_id).replace("/static", "/static/base.css")
        yield "POST" if "POST" in getattr(route, "methods", ()) else "GET", path


@on_sqlite
def test_without_the_token_or_its_cookie_every_page_asset_and_action_is_refused(world):
    approval_id = Shop(world.journal).refund("r")
    child, link = start_console(world)
    address, token = link.split("/?token=")
    assert re.fullmatch(r"http://127.0.0.1:\d+/[0-9a-f]{32}", address)
    origin, _, secret_path = address.rpartition("/")
    with httpx.Client(base_url=address, headers={"Origin": origin}, trust_env=False) as client:
        name = "durable-console"
        for method, path in [*every_request(world.journal, approval_id), ("GET", "/nowhere")]:
            for query, cookie in (("", ""), ("?token=", f"{name}="), (f"?token={token[:-1]}é", f"{name}={token}")):
                assert client.request(method, path + query, headers={"Cookie": cookie}).status_code == 403, path
        assert client.get(link, headers={"Host": "rebound.example"}).status_code == 403

        traded = client.get(f"/runs?status=failed&token={token}")
        assert traded.headers["location"] == f"/{secret_path}/runs?status=failed"
        for outside in (f"{origin}/", f"{origin}/?token={token}", f"{address}0/?token={token}"):
            refused = client.get(outside)
            assert refused.status_code == 403 and secret_path not in refused.text
        assert "HttpOnly" in traded.headers["set-cookie"]
        assert client.get("/static/base.css").status_code == 200
        policy = client.get("/").raise_for_status().headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    child.send_signal(signal.SIGINT)
    assert (child.communicate(timeout=60), child.returncode) == (("", ""), 0)


@pytest.mark.parametrize("name", [None, " ", True])
def test_a_mounted_console_refuses_whoever_has_no_name(journal, shop, name):
    with mounted(journal, lambda request: name) as address, httpx.Client(trust_env=False) as client:
        for method, path in every_request(journal, shop.refund("r")):
            assert client.request(method, address + path, headers={"Sec-Fetch-Site": "same-origin"}).status_code == 403


def test_only_the_consoles_own_page_can_decide_and_the_login_names_the_decider(journal, shop):
    async def decider(request):
        return request.headers.get("x-user")

    approval_id = shop.refund("r")
    own = {"Host": "ops.example", "X-User": "Support"}
    with mounted(journal, decider, hosts="OPS.example") as address, httpx.Client(headers=own, trust_env=False) as web:
        assert web.get(address + "/", headers={"Host": "ops.example.org"}).status_code == 403
        form = {"shown": re.search(r'name="shown" value="(.*?)"', web.get(address + "/").text)[1], "by": "someone"}
        url = f"{address}/approvals/{approval_id}/approve"
        for foreign in (
            {},
            {"Origin": "null"},
            {"Origin": "http://other.example"},
            {"Origin": "http://ops.example:81"},
            {"Origin": "http://ops.example", "Sec-Fetch-Site": "same-site"},
        ):
            assert web.post(url, data=form, headers=foreign).status_code == 403
        web.get(url, params=form)
        assert journal.approval(approval_id).status == "pending"
        assert web.post(url, data=form, headers={"Origin": "https://ops.example"}).status_code == 303
    assert journal.approval(approval_id).decided_by == "Support"


def test_bad_settings_are_refused_by_name(journal):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(DurableError, match=r"port \d+: .* in use"):
        serve(journal, port=taken.getsockname()[1])
    with pytest.raises(DurableError, match="0 to 65535"):
        serve(journal, port=70000)
    with pytest.raises(DurableError, match="exact names"):
        create_app(journal, decider=str, hosts=["https://ops.example"])
    with pytest.raises(DurableError, match="decider="):
        create_app(journal, decider="support")


def test_a_missing_extra_names_the_install_command():
    code = (
        "import sys; sys.modules['starlette'] = None; import durable.web as w, durable as d;"
        "w.serve(d.Journal('memory://'))"
    )
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert "UsageError" in ended.stderr and "pip install" in ended.stderr and "[ui]" in ended.stderr
