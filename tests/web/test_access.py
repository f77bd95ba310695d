import html
import re

from pydantic import SecretStr

from tests.web.shop import TOKEN, add_failures, add_runs, answer, refused_fields

PAGES = [
    *["/", "/schedules", "/schedules/promotion", "/new-schedule", "/expiries", "/timers", "/runs"],
    *["/runs/1", "/failures", "/changes", "/explain?name=report&key=1", "/tokens"],
]


async def issue(api, name, role):
    issued = await answer(api.post("/api/tokens", json={"name": name, "role": role}), 201)
    return {"authorization": f"Bearer {issued['token']}"}


async def sign_in(api, headers):
    """Return the cookie's attributes, and the header that the console's scripts send."""
    cookie = (await api.post("/sign-in", headers=headers)).headers["set-cookie"]
    api.headers.pop("authorization", None)
    csrf = re.search(r'"csrf-token" content="(\w+)"', (await api.get("/")).text)[1]
    return cookie, {"x-csrf-token": csrf}


async def test_no_route_answers_a_stranger_and_none_changes_anything_for_a_viewer(api, shop):
    viewer = await issue(api, "support", "viewer")
    paths = (await answer(api.get("/api/openapi.json")))["paths"]
    routes = [(verb, re.sub(r"{\w+}", "1", path)) for path in paths for verb in paths[path]]
    assert len(routes) > 30
    del api.headers["authorization"]
    for verb, path in routes:
        await answer(api.request(verb, path), 401)
        await answer(api.request(verb, path, headers={"authorization": "Bearer wrong"}), 401)
        is_preview = path in ("/api/preview", "/api/expiries/1/undo/preview")
        may = (verb == "get" or is_preview) and "tokens" not in path
        status = (await api.request(verb, path, headers=viewer)).status_code
        assert status in ({200, 400, 404} if may else {403}), (verb, path)
    for page in PAGES:
        assert (await api.get(page)).headers["location"].startswith("/sign-in?next=")
    api.node.db.settings = shop.settings  # with no LAPSE_API_TOKEN
    for header in ["Bearer", "Bearer  ", "Bearer None", f"Bearer {TOKEN}"]:
        await answer(api.get("/api/status", headers={"authorization": header}), 401)


async def test_a_sign_in_needs_the_csrf_token_and_ends_with_its_token(api, shop):
    admin, operator = dict(api.headers), await issue(api, "마케팅", "operator")
    assert await refused_fields(api.post("/api/tokens", json={"name": "마케팅"})) == ["name"]
    cookie, csrf = await sign_in(api, operator)
    assert "HttpOnly" in cookie
    pause = "/api/schedules/promotion/pause"
    await answer(api.post(pause), 403)
    await answer(api.post(pause, headers={"x-csrf-token": "0" * 64}), 403)
    await answer(api.post(pause, headers=csrf))
    await answer(api.post("/api/tokens", json={"name": "more"}, headers=csrf), 403)
    change = (await answer(api.get("/api/changes")))["items"][0]
    assert (change["actor"], change["via"], change["verb"]) == ("마케팅", "console", "pause")
    stored = await shop.sql.fetchval("""
        SELECT concat((SELECT json_agg(t) FROM lapse.token t), json_agg(c)) FROM lapse.change c""")
    assert operator["authorization"].split()[1] not in stored

    await answer(api.delete("/api/tokens/마케팅", headers=admin), 204)
    await answer(api.get("/api/status"), 401)
    await answer(api.get("/api/status", headers=operator), 401)


async def test_a_sign_in_ends_by_signing_out_by_age_and_with_a_new_admin_token(api, shop):
    admin = dict(api.headers)
    cookie, csrf = await sign_in(api, admin)
    await answer(api.post("/sign-out", headers=csrf), 204)
    await answer(api.get("/api/status", headers={"cookie": cookie.split(";")[0]}), 401)
    await sign_in(api, admin)
    await shop.sql.execute("UPDATE lapse.sign_in SET expires_at = now()")
    await answer(api.get("/api/status"), 401)
    await sign_in(api, admin)
    api.node.db.settings = shop.settings.model_copy(update={"api_token": SecretStr("another")})
    await answer(api.get("/api/status"), 401)


async def test_pages_keep_text_as_text_and_secrets_to_themselves(api, shop):
    markup = "<i onclick='x'>\"한"
    await shop.apply("""
        [action.hook]
        webhook = "http://user:hush@127.0.0.1/hush"
        headers = { Authorization = "hush" }
        [alerts]
        webhook = "http://127.0.0.1/hush"
        """)
    texts = dict.fromkeys(["description", "group", "payload"], markup)
    await answer(api.patch("/api/schedules/promotion", json=texts))
    await shop.sql.execute("SELECT lapse.set_timer($1, 'report', now())", markup)
    await add_failures(shop, 1, markup)
    await add_runs(shop, 1, markup)
    for path in [*PAGES, f"/schedules?search={markup}", f"/explain?name={markup}"]:
        page = await api.get(path)
        assert page.status_code == 200, path
        assert "<i " not in page.text and "onclick='" not in page.text, path
        assert "hush" not in page.text, path
        assert not re.search(r'(src|href)="(\w+:|//)', page.text), path
        assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "&lt;i onclick=&#39;x&#39;&gt;&#34;한" in (await api.get("/failures")).text
    for path in ["changes", "status", "overview", "actions", "expiries"]:
        assert "hush" not in (await api.get(f"/api/{path}")).text
    following = re.search(r'href="(\S+)">Next page', (await api.get("/changes?limit=1")).text)[1]
    assert "First page" in (await api.get(html.unescape(following))).text
    missing = await api.get("/schedules/promotoin")
    assert (missing.status_code, "Did you mean" in missing.text) == (404, True)
