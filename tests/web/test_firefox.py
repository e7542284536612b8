"""The main flows in Firefox, if it is on the PATH. Playwright drives only its own build, so this speaks BiDi."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import time

import pytest
from websockets.sync.client import connect

from tests.web.desk import Desk, behind_a_login

OFF = """
    app.normandy.enabled app.update.enabled browser.region.update.enabled browser.safebrowsing.malware.enabled
    browser.safebrowsing.phishing.enabled datareporting.healthreport.uploadEnabled
    datareporting.policy.dataSubmissionEnabled dom.push.connection.enabled extensions.update.enabled
    media.gmp-manager.updateEnabled network.captive-portal-service.enabled network.connectivity-service.enabled
    toolkit.telemetry.enabled toolkit.telemetry.unified
"""
QUIET = dict.fromkeys(OFF.split(), False) | {
    "network.dns.disabled": True,  # No name resolves, so only 127.0.0.1 can be reached.
    "network.proxy.type": 0,
    "network.trr.mode": 5,
}


class Tab:
    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count()
        self.send("session.new", capabilities={})
        self.context = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        answer = json.loads(self._socket.recv(120))
        assert answer["type"] == "success", answer
        return answer["result"]

    def goto(self, url):
        self.send("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def evaluate(self, expression):
        target = {"context": self.context}
        return self.send("script.evaluate", expression=expression, target=target, awaitPromise=False)["result"]

    def find(self, selector, text=""):
        """The first such element that can be seen, once there is one."""
        first = f"""[...document.querySelectorAll({json.dumps(selector)})]
            .find((each) => each.checkVisibility() && each.innerText.includes({json.dumps(text)}))"""
        for _ in range(600):
            if node := self.evaluate(f"{first}?.scrollIntoView({{block: 'center'}}), {first}").get("sharedId"):
                return {"type": "element", "element": {"sharedId": node}}
            time.sleep(0.1)
        raise AssertionError(f"No {selector} with {text!r} in: {self.evaluate('document.body.innerText')}")

    def click(self, selector, text=""):
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": self.find(selector, text)}
        self._perform("pointer", [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}])

    def fill(self, selector, text):
        self.click(selector)
        self.evaluate("document.activeElement.select()")
        self._perform("key", [{"type": way, "value": key} for key in text for way in ("keyDown", "keyUp")])

    def _perform(self, kind, actions):
        self.send(
            "input.performActions", context=self.context, actions=[{"type": kind, "id": kind, "actions": actions}]
        )


@pytest.fixture
def tab(tmp_path):
    program = shutil.which("firefox") or shutil.which("firefox-esr") or pytest.skip("Firefox is not installed.")
    (profile := tmp_path / "profile").mkdir()
    (profile / "user.js").write_text("".join(f'user_pref("{name}", {json.dumps(to)});\n' for name, to in QUIET.items()))
    command = [
        program,
        "--headless",
        "--no-remote",
        "--profile",
        profile,
        "--remote-debugging-port",
        "0",
        "about:blank",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as firefox:
        try:
            address = next(line.split()[-1] for line in firefox.stderr if "BiDi listening on" in line)
            with connect(address + "/session", proxy=None, max_size=None) as socket:
                yield Tab(socket)
        finally:
            os.killpg(firefox.pid, signal.SIGTERM)  # The program may be a script that starts the browser.


@pytest.mark.long
@pytest.mark.parametrize("width", [375, 1100])
def test_two_people_search_amend_approve_grant_deny_revoke_and_settle(tab, shop, journal, width):
    desk = Desk(journal)
    desk.wire("wire")
    shop.refund("granted", "A-1")
    shop.refund("denied", "A-2")
    shop.email("mail")
    tab.send("browsingContext.setViewport", context=tab.context, viewport={"width": width, "height": 800})
    with behind_a_login(journal) as address:
        tab.goto(address + "/login/ann")
        tab.fill("#search", "acme\ue007")
        tab.find("#counts", "1 approval found")
        tab.click("summary", "Amend")
        tab.fill("[name='set.amount']", "4000")
        tab.click("summary", "Amend")
        tab.click("button", "Approve")
        tab.find("[role=alert]", "Do you mean that?")
        tab.click("button", "Approve with changes")
        tab.find(".so-far", "Approved by 1 of 2: ann")

        tab.goto(address + "/login/bob")
        for opener, press, outcome in (
            ("", "Approve", "Approved by ann, bob"),
            ("Grant standing", "Approve and grant", "It gave a standing grant"),
            ("Deny", "Deny this call", "Denied by bob"),
            ("It did not happen", "Release the key", "bob"),
        ):
            if opener:
                tab.click("summary", opener)
            tab.click("button", press)
            tab.find("article.over:last-child" if press == "Release the key" else ".outcome", outcome)
        tab.click("nav a", "Grants")
        tab.click("button", "Revoke")
        tab.find("#banner", "Revoked")
        for path in ("/", "/overview", "/runs", "/run?id=wire", "/audit"):
            tab.goto(f"{address}/ops{path}")
            assert tab.evaluate("document.documentElement.scrollWidth")["value"] <= width, path
    assert (desk.wire("wire"), shop.refund("denied", "A-2")) == (4000, "denied: ")
    assert (journal.grants(), journal.effect("email:1").state) == ([], "released")
