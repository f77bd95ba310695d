import asyncio
import base64
import socket

import pytest
from aiohttp import web
from standardwebhooks import Webhook

from lapse_schemas.definitions import Action
from lapse_schemas.errors import Invalid
from tests.events.outside import check_contract
from tests.support.waiting import until

OLD, NEW = (f"whsec_{base64.b64encode(bytes([n]) * 32).decode()}" for n in (1, 2))


async def fire(fleet, *actions, key="k"):
    for action in actions:
        await fleet.sql.execute(
            """SELECT lapse.set_timer($1, $2, now(), '{"name": "홍길동"}')""", key, action
        )


async def test_a_webhook_is_signed_retried_when_told_and_keeps_its_id(fleet, endpoint):
    async def busy_at_first(request):
        if len(endpoint.calls["/hook"]) == 1:
            return web.Response(status=429, headers={"Retry-After": "1"})
        return web.Response(text="thanks")

    endpoint.replies["/hook"] = busy_at_first
    await fleet.apply("""
        [action.notify]
        webhook = "${HOOKS}/hook"
        secret  = "${SECRET}"
        headers = { Authorization = "Bearer ${TOKEN}", Webhook-Id = "mine" }
        backoff = "1ms"
        """)
    await fire(fleet, "notify")
    await fleet.start("standalone", HOOKS=endpoint.url, SECRET=f"{NEW} {OLD}\n", TOKEN="t0ken\n")
    await fleet.until("SELECT max(attempt) FROM lapse.history WHERE outcome = 'done'", 2)

    first, second = endpoint.calls["/hook"]
    assert second.at - first.at >= 1
    assert first.body == second.body
    for call, secret in (first, OLD), (second, NEW):
        body = Webhook(secret).verify(call.body, call.headers)
        check_contract("webhook", body)
        assert (body["type"], body["key"], body["data"]) == ("notify", "k", {"name": "홍길동"})
        assert call.headers["webhook-id"] == body["id"]
        assert call.headers["authorization"] == "Bearer t0ken"


async def test_bad_endpoints_fail_alone_and_their_errors_keep_secrets(fleet, endpoint):
    async def hang(request):
        await asyncio.Event().wait()

    async def redirect(request):
        return web.Response(status=307, headers={"Location": "/elsewhere?hush"})

    async def gone(request):
        return web.Response(status=410, text="hush")

    async def endless(request):
        reply = web.StreamResponse()
        await reply.prepare(request)
        for _ in range(1_000):
            await reply.write(b"x" * 65_536)
        await hang(request)

    async def not_http(request):
        request.transport.write(b"hush\r\n\r\n")
        await hang(request)

    replies = {"dead": hang, "slow": hang, "moved": redirect, "gone": gone}
    replies |= {"endless": endless, "junk": not_http}
    endpoint.replies = {f"/hush/{name}": reply for name, reply in replies.items()}
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        urls = {name: f"{endpoint.url}/hush/{name}" for name in [*replies, "good"]} | {
            "refused": f"http://me:hush@127.0.0.1:{unheard.getsockname()[1]}/?hush",
            "not_tls": endpoint.url.replace("http", "https") + "/hush",
            "malformed": "${NOT_A_URL}",
            "unset": "${UNSET}/hush",
        }
        options = {"dead": 'timeout = "1h"', "slow": 'timeout = "200ms"\nretries = 0', "gone": ""}
        await fleet.apply(
            "\n".join(
                f'[action.{name}]\nwebhook = "{url}"\nheaders = {{ x-key = "hush" }}\n'
                + options.get(name, "retries = 0")
                for name, url in urls.items()
            )
        )
        [process] = await fleet.start("standalone", NOT_A_URL="hush")
        await fleet.sql.execute(
            "SELECT lapse.set_timer(n::text, 'dead', now()) FROM generate_series(1, 200) n"
        )
        await until(lambda: len(endpoint.calls["/hush/dead"]), 32)
        await fire(fleet, *urls.keys() - {"dead"})
        await fleet.until("SELECT count(*) FROM lapse.failure", 8)

    done = "SELECT array_agg(action ORDER BY action) FROM lapse.history WHERE outcome = 'done'"
    await fleet.until(done, ["endless", "good"])
    errors = dict(await fleet.sql.fetch("SELECT action, error FROM lapse.failure"))
    causes = {
        "slow": "`timeout` of 200ms",
        "moved": "307. Redirects are not followed",
        "gone": "410",
        "junk": "no valid reply",
        "refused": "Connection refused",
        "not_tls": "TLS",
        "malformed": "URL or a header is not valid",
        "unset": "UNSET is not set",
    }
    assert {name: errors[name] for name in causes if causes[name] not in errors[name]} == {}
    assert "hush" not in str(errors) + process.log()
    assert "/elsewhere" not in endpoint.calls
    assert len(endpoint.calls["/hush/dead"]) == 32


@pytest.mark.parametrize("secret", ["", "hunter2", "whsec_c2hvcnQ=", "whsec_" + "é!" * 20])
def test_a_malformed_secret_is_refused_without_being_quoted(secret):
    with pytest.raises(Invalid, match="openssl rand") as refusal:
        Action.parse({"webhook": "https://example.com", "secret": secret})
    assert not secret or secret not in str(refusal.value)
