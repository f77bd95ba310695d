import asyncio

from tests.web.shop import DEFINITIONS, all_pages, answer, refused_fields

URL = "/api/schedules/promotion"


async def test_what_is_read_can_be_put_back_and_changes_nothing(api):
    read = await answer(api.get(URL))
    assert read["next_at"] == "2098-01-01T00:00:00Z"
    assert read["reading"] == "At 09:00, Monday to Friday (Asia/Seoul)"
    assert read["payload"] == {"campaign": 9007199254740993}
    assert await answer(api.put(URL, json=read)) == read
    assert await refused_fields(api.put(URL, json=read | {"name": "other"})) == ["name"]


async def test_an_edit_is_logged_and_outlives_a_deploy(api, shop):
    edited = await answer(api.patch(URL, json={"cron": "30 10 * * *", "group": None}))
    assert (edited["next_at"], edited["group"]) == ("2098-01-01T01:30:00Z", "")
    await shop.apply(DEFINITIONS)
    assert (await answer(api.get(URL)))["cron"] == "30 10 * * *"
    edit, creation = await all_pages(api, "/api/changes", subject="schedule.promotion", limit=1)
    assert (edit["actor"], edit["via"], creation["verb"]) == ("LAPSE_API_TOKEN", "api", "create")
    assert (edit["before"]["cron"], edit["after"]["cron"]) == ("0 9 * * MON-FRI", "30 10 * * *")


async def test_of_editors_who_read_the_same_version_only_one_wins(api):
    seen = {"if-match": (await api.get(URL)).headers["etag"]}
    edits = [api.patch(URL, json={"cron": f"{n} 9 * * *"}, headers=seen) for n in range(5)]
    assert sorted(each.status_code for each in await asyncio.gather(*edits)) == [200] + [412] * 4
    await answer(api.delete(URL, headers=seen), 412)
    await answer(api.post(f"{URL}/pause", headers=seen), 412)
    await answer(api.delete(URL, headers={"if-match": "nonsense"}), 412)
    body = {"every": "1h", "action": "report"}
    await answer(api.put(URL, json=body, headers={"if-none-match": "*"}), 412)
    weak = {"if-match": "W/" + (await api.get(URL)).headers["etag"]}
    await answer(api.delete(URL, headers=weak), 204)
    await answer(api.get(URL), 404)
    await answer(api.put(URL, json=body, headers={"if-match": "*"}), 412)
    await answer(api.put(URL, json=body, headers={"if-none-match": "*"}), 201)


async def test_mistakes_name_their_field_and_store_nothing(api):
    before = await answer(api.get(URL))
    for field, value in [
        ("zoen", "UTC"),
        ("sql", "SELECT 1"),
        ("cron", "61 * * * *"),
        ("zone", "+09:00"),
        ("action", "nothing"),
        ("ends_at", "2099-01-01T00:00:00"),
        ("payload", "x" * 300_000),
    ]:
        assert await refused_fields(api.patch(URL, json={field: value})) == [field]
    for content in [b"", b"[]", b'{"a": NaN}', b'{"group": "\\ud800"}', b"\xff", b"[" * 100_000]:
        await answer(api.patch(URL, content=content), 400)

    async def endless():
        while True:
            yield b" " * 65_536

    await answer(api.patch(URL, content=b" " * 1_100_000), 413)
    await answer(api.patch(URL, content=endless()), 413)
    await answer(api.get("/api/schedules/a%00"), 400)
    assert await refused_fields(api.get("/api/schedules?grop=a")) == ["grop"]
    assert await answer(api.patch(URL, content=b"\xef\xbb\xbf{}\r\n")) == before


async def test_schedules_are_searched_grouped_and_paused(api):
    for name in ["c", "a", "보고서"]:
        body = {"every": "1h", "action": "report", "group": "팀/1"}
        await answer(api.put(f"/api/schedules/{name}", json=body), 201)

    async def names(**filters):
        return [each["name"] for each in await all_pages(api, "/api/schedules", limit=2, **filters)]

    assert await names() == ["a", "c", "promotion", "보고서"]
    assert await names(search="할인") == await names(search="PROMO") == ["promotion"]
    assert await names(search="%") == []
    assert await answer(api.get("/api/groups")) == {"marketing": 1, "팀/1": 3}
    await answer(api.post("/api/groups/팀/1/pause"))
    paused = await all_pages(api, "/api/schedules", group="팀/1")
    assert [(each["enabled"], each["next_at"]) for each in paused] == [(False, None)] * 3
    assert (await answer(api.post("/api/schedules/a/resume")))["next_at"]
    assert not (await answer(api.post("/api/expiries/coupons/pause")))["enabled"]
    await answer(api.post("/api/expiries/promotion/pause"), 404)


async def test_a_preview_gives_the_firings_that_saving_would(api):
    timing = {"cron": "0 9 L * *", "zone": "asia/seoul", "starts_at": "2098-01-01T00:00:00Z"}
    preview = await answer(api.post("/api/preview", json=timing))
    days = ["01-31", "02-28", "03-31", "04-30", "05-31"]
    assert preview["firings"] == [f"2098-{day}T09:00:00+09:00" for day in days]
    body = {"every": "1h", "initial_delay": "10m"}
    stored = await answer(api.put("/api/schedules/a", json=body | {"action": "report"}), 201)
    unchanged = await answer(api.post("/api/preview?name=a", json=body))
    assert unchanged["firings"][0] == stored["next_at"]
