"""Spans and Sentry events of real processes, which write them to files."""

import json

import pytest
from aiohttp import web
from opentelemetry.sdk.trace import TracerProvider

import lapse
from lapse_runtime import kafka
from tests.support.waiting import until

TRACED_APP = """
import lapse
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export

provider = TracerProvider()
one_line = lambda span: span.to_json(None) + "\\n"
exporter = export.ConsoleSpanExporter(out=open("spans", "a"), formatter=one_line)
provider.add_span_processor(export.SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
app = lapse.App()

@app.action("leased", backoff="0s")
def leased(firing):
    with trace.get_tracer("shop").start_as_current_span("inner"):
        if firing.attempt == 1:
            raise KeyError("stock")

@app.action("transactional", transactional=True)
async def transactional(firing, db):
    await lapse.set_timer(db, "next", "remote", firing.due_at)
"""


def lines(file):
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def traceparent(ids):
    return f"00-{ids['trace_id'][2:]}-{ids['span_id'][2:]}-"


async def set_in_a_span(fleet, *actions):
    """Return the start of that span's traceparent."""
    with TracerProvider().get_tracer("shop").start_as_current_span("request") as span:
        now = await fleet.sql.fetchval("SELECT now()")
        for action in actions:
            await lapse.set_timers(fleet.sql, [("7", now)], action, namespace=fleet.namespace)
    return f"00-{span.context.trace_id:032x}-{span.context.span_id:016x}-"


@pytest.fixture
async def endpoint():
    """Its URL, and the headers of the requests that it gets."""
    received = []

    async def receive(request):
        received.append(request.headers)
        return web.Response()

    await (runner := web.ServerRunner(web.Server(receive))).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}", received
    await runner.cleanup()


@pytest.mark.slow
async def test_each_attempt_is_a_span_linked_to_the_one_that_set_its_timer(kafka_fleet, endpoint):
    fleet, (url, received) = kafka_fleet, endpoint
    topic = fleet.settings.topic("dead-letters")  # any that exists
    fleet.use_app(TRACED_APP)
    await fleet.start("standalone")
    await fleet.apply(f"""
        action.hook.webhook = "{url}"
        action.event.publish = "{topic}"
        action.remote.remote = true""")
    request = await set_in_a_span(fleet, "leased", "transactional", "hook", "event")
    await until(lambda: len(lines(fleet.directory / "spans")), 7)
    spans = {}
    for span in lines(fleet.directory / "spans"):
        spans.setdefault(span["name"], []).append(span)

    inner, (failed, retried) = spans.pop("inner"), spans["leased"]
    assert [each["parent_id"] for each in inner] == [
        s["context"]["span_id"] for s in spans["leased"]
    ]
    assert (failed["status"]["status_code"], retried["status"]["status_code"]) == ("ERROR", "UNSET")
    assert failed["attributes"]["error.type"] == "KeyError"
    assert retried["attributes"]["lapse.attempt"] == 2
    links = [span["links"][0]["context"] for named in spans.values() for span in named]
    assert list(map(traceparent, links)) == [request] * 5

    own = {name: traceparent(named[0]["context"]) for name, named in spans.items()}
    assert received[0]["traceparent"].startswith(own["hook"])
    claim = "SELECT traceparent FROM lapse.claim('remote')"
    assert (await until(lambda: fleet.db.fetchval(claim))).startswith(own["transactional"])
    async with kafka.consumer(fleet.settings, None) as consumer:
        consumer.subscribe([topic])
        headers = dict((await consumer.getone()).headers)
    assert headers["traceparent"].decode().startswith(own["event"])


async def test_without_a_provider_the_timers_own_traceparent_goes_out(service, endpoint):
    url, received = endpoint
    await service.start('backoff = "0s"', f'[action.hook]\nwebhook = "{url}"')
    request = await set_in_a_span(service.fleet, "hook", "settle")
    assert (await until(lambda: received))[0]["traceparent"].startswith(request)
    for _ in range(2):
        [firing] = await service.claim()
        assert firing["traceparent"].startswith(request)
        await service.sql.execute("SELECT lapse.fail($1, 'again')", firing["token"])
    await service.sql.execute("""
        SELECT lapse.set_timer('8', 'hook', now());
        SELECT lapse.trace_timers(ARRAY['8'], 'hook', 'not one')""")
    await until(lambda: len(received), 2)
    assert "traceparent" not in received[1]


async def test_a_parked_firing_reaches_sentry(fleet):
    fleet.use_app("""
        import json, logging, lapse, sentry_sdk
        from sentry_sdk.integrations.logging import LoggingIntegration

        class ToFile(sentry_sdk.transport.Transport):
            def capture_envelope(self, envelope):
                if event := envelope.get_event():
                    with open("events", "a") as events:
                        print(json.dumps(event, default=str), file=events)

        errors = LoggingIntegration(event_level=logging.ERROR)
        sentry_sdk.init("http://key@127.0.0.1/1", transport=ToFile, integrations=[errors])
        app = lapse.App()

        @app.action("settle", retries=1, backoff="0s")
        def settle(firing):
            raise KeyError("stock")
    """)
    await fleet.start("standalone")
    await fleet.sql.execute("SELECT lapse.set_timer('7', 'settle', now())")
    [event] = await until(lambda: lines(fleet.directory / "events"))
    assert event["logentry"]["message"] == "firing parked: settle"
    assert (event["extra"]["lapse"]["key"], event["extra"]["lapse"]["attempt"]) == ("7", 2)
    [exception] = event["exception"]["values"]
    assert exception["type"] == "KeyError"
    assert exception["stacktrace"]["frames"][-1]["function"] == "settle"
