"""A small installation for the web's tests."""

TOKEN = "the-admin-token"
ADMIN = {"authorization": f"Bearer {TOKEN}"}

TABLES = """
CREATE TABLE coupon (id bigint PRIMARY KEY, expires_at timestamptz, n integer DEFAULT 0);
CREATE TABLE sent (key text, slot timestamptz, payload jsonb)"""

DEFINITIONS = """
[expiry.coupons]
table    = "coupon"
deadline = "expires_at"
where    = "n = 0"
set      = "n = n + 1"
retries  = 0

[action.report]
sql     = "INSERT INTO sent VALUES (:key, :due_at, :payload)"
retries = 0

[schedule.promotion]
cron        = "0 9 * * MON-FRI"
zone        = "Asia/Seoul"
action      = "report"
group       = "marketing"
description = "봄맞이 할인"
payload     = { campaign = 9007199254740993 }
starts_at   = 2098-01-01T00:00:00Z
"""


async def open_shop(fleet):
    await fleet.sql.execute(TABLES)
    await fleet.apply(DEFINITIONS, create_indexes=True)
    fleet.environment["LAPSE_API_TOKEN"] = TOKEN
    return fleet


async def answer(request, status=200):
    response = await request
    assert response.status_code == status, response.text
    if status >= 400:
        assert response.headers["content-type"] == "application/problem+json"
    return response.json() if response.content else None


async def refused_fields(request):
    return [error["field"] for error in (await answer(request, 422))["errors"]]


async def all_pages(api, path, **filters):
    items, cursor = [], {}
    while True:
        page = await answer(api.get(path, params=filters | cursor))
        items += page["items"]
        if not page["next_cursor"]:
            return items
        cursor = {"cursor": page["next_cursor"]}


async def add_runs(fleet, count, source, outcome="done", age="0s", late="10ms"):
    await fleet.sql.execute(
        f"""
        INSERT INTO lapse.run (started_at, ended_at, earliest_due_at, size, origin, source,
                               outcome, worker, keys)
        SELECT at, at, at - interval '{late}', 2, 'expiry', $2, $3, 'w', '{{a,b}}'
        FROM generate_series(1, $1), LATERAL (SELECT now() - interval '{age}' AS at) moment""",
        *(count, source, outcome),
    )


async def add_failures(fleet, count, error="It broke."):
    await fleet.sql.execute(
        """
        INSERT INTO lapse.failure (firing_id, origin, source, action, key, due_at, payload,
                                   attempts, error)
        SELECT gen_random_uuid(), 'timer', 'report', 'report', n, now(), '{}', 1, $2
        FROM generate_series(1, $1) n""",
        *(count, error),
    )
