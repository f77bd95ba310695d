"""Payloads keep every digit, on each way in and out."""

from decimal import Decimal

from lapse_schemas import payloads
from tests.web.shop import add_failures, answer

DIGITS = "[19.90,0.1234567890123456789012345,12345678901234567890123]"
PAYLOAD = f'{{"amounts":{DIGITS}}}'


async def test_rest_commands_and_pages_keep_every_digit(api, shop):
    timer = f'{{"at": "2099-01-01T00:00:00Z", "payload": {PAYLOAD}}}'
    await add_failures(shop, 1)
    await shop.sql.execute("UPDATE lapse.failure SET payload = $1", PAYLOAD)
    answers = [
        await api.put("/api/timers/report/a", content=timer),
        await api.patch("/api/schedules/promotion", content=f'{{"payload": {PAYLOAD}}}'),
        await api.post("/api/schedules/promotion/pause"),
    ]
    lists = ["timers", "schedules", "failures", "changes"]
    answers += [await api.get(f"/api/{path}") for path in [*lists, "timers/report/a"]]
    answers += [await api.get(f"/{path}") for path in ["timers", "failures", "schedules/promotion"]]
    await shop.cli("timer", "set", "report", "b", "2099-01-01T00:00:00Z", "--payload", PAYLOAD)
    printed = [
        (await shop.cli(*command.split())).stdout
        for command in ["timer show report b", "schedule show promotion", "failures --json"]
    ]
    for text in [*(each.text for each in answers), *printed]:
        assert DIGITS in "".join(text.split()), text

    await api.post("/api/schedules/promotion/run")
    await shop.start("standalone")
    sent = await shop.until("SELECT payload ->> 'amounts' FROM sent WHERE key = 'promotion'")
    assert sent.replace(" ", "") == DIGITS


async def test_a_number_that_postgresql_cannot_hold_is_refused(api):
    url = "/api/schedules/promotion"
    for number in ["1e999999", "1e-999999", "0e-99999"]:
        await answer(api.patch(url, content=f'{{"payload": {number}}}'), 422)
    assert (await api.patch(url, content='{"payload": 1e99999999999999999999}')).status_code == 400
    first, again = [await api.patch(url, content='{"payload": [1e22, 1e-9]}') for _ in range(2)]
    assert payloads.decode(first.text)["payload"] == [10**22, Decimal("1e-9")]
    assert first.headers["etag"] == again.headers["etag"]
