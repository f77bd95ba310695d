"""Many timers in one request."""

AT = "2099-01-31T09:00:00+09:00"
STORED = "SELECT key, payload::text FROM lapse.timer WHERE key LIKE '%7%' AND keyed ORDER BY key"


async def test_timers_are_set_all_or_none(api, shop):
    action = await shop.db.fetchval("SELECT min(name) FROM lapse.action")
    await shop.db.execute("DELETE FROM lapse.timer")
    body = f"""{{"timers": [{{"key": 7, "at": "{AT}"}},
                {{"key": "7/é", "at": "{AT}", "payload": 1}},
                {{"key": "7/é", "at": "{AT}", "payload": [0.12345678901234567890]}}]}}"""
    answer = await api.post(f"/api/timers/{action}", content=body)
    assert (answer.status_code, answer.json()) == (200, {"count": 2})
    stored = [("7", "{}"), ("7/é", "[0.12345678901234567890]")]
    assert list(map(tuple, await shop.db.fetch(STORED))) == stored

    good = {"key": "77", "at": AT}
    for bad, field in [
        ({"key": "8", "at": "2099-01-31T09:00:00"}, "at"),
        ({"key": "", "at": AT}, "key"),
        ({"key": True, "at": AT}, "key"),
        ({"key": "8", "at": AT, "paylod": 1}, "paylod"),
    ]:
        answer = await api.post(f"/api/timers/{action}", json={"timers": [good, bad]})
        assert answer.json()["errors"][0]["field"] == f"timers[1].{field}"
    too_many = await api.post(f"/api/timers/{action}", json={"timers": [good] * 10_001})
    assert too_many.is_client_error and "10000" in too_many.text.replace(",", "")
    assert (await api.post("/api/timers/nothing", json={"timers": [good]})).is_client_error
    assert list(map(tuple, await shop.db.fetch(STORED))) == stored
