"""Headless browsers that talk to loopback only."""

import asyncio
import json
import re
import shutil
from contextlib import asynccontextmanager

import aiohttp
from playwright.async_api import async_playwright, expect

from tests.support.waiting import until

expect.set_options(timeout=30_000)

QUIET_FIREFOX = {
    "network.dns.disabled": True,  # the tests' addresses are numbers
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.trr.mode": 5,
    "app.update.enabled": False,
    "app.normandy.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "services.settings.server": "data:,",
}


@asynccontextmanager
async def new_page(**options):
    """Chromium, in Seoul. It fails if a script throws, or breaks the content security policy."""
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--disable-background-networking", "--disable-component-update"],
        )
        page = await browser.new_page(timezone_id="Asia/Seoul", **options)
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and errors.append(line))
        yield page
        await browser.close()
        assert errors == []


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


class Firefox:
    """One tab, driven over WebDriver BiDi. Playwright can drive only its own build of Firefox."""

    def __init__(self, socket):
        self._socket = socket

    async def send(self, method, **params):
        await self._socket.send_json({"id": 1, "method": method, "params": params})
        return (await self._socket.receive_json()).get("result", {})

    async def run(self, expression):
        """Its value, or None while the page is not ready for it."""
        target = {"context": self.tab}
        ran = await self.send(
            "script.evaluate", expression=expression, target=target, awaitPromise=False
        )
        return ran.get("result", {}).get("value")

    async def until(self, expression, expected=...):
        return await until(lambda: self.run(expression), expected)

    async def type(self, selector, text):
        await self.run(f"document.querySelector({selector!r}).select()")
        keys = [{"type": move, "value": key} for key in text for move in ("keyDown", "keyUp")]
        keyboard = {"type": "key", "id": "keyboard", "actions": keys}
        await self.send("input.performActions", context=self.tab, actions=[keyboard])


@asynccontextmanager
async def new_firefox(profile):
    profile.mkdir()
    lines = (
        f"user_pref({json.dumps(name)}, {json.dumps(value)});"
        for name, value in QUIET_FIREFOX.items()
    )
    (profile / "user.js").write_text("\n".join(lines))
    with (log := profile / "log").open("w") as output:
        process = await asyncio.create_subprocess_exec(
            shutil.which("firefox-esr") or "firefox",
            *("--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"),
            stdout=output,
            stderr=output,
        )
    try:
        address = (await until(lambda: re.search(r"ws://\S+", log.read_text())))[0]
        async with aiohttp.ClientSession() as http, http.ws_connect(f"{address}/session") as socket:
            firefox = Firefox(socket)
            await firefox.send("session.new", capabilities={})
            firefox.tab = (await firefox.send("browsingContext.create", type="tab"))["context"]
            yield firefox
    finally:
        process.terminate()
        await process.wait()
