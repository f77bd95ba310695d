"""A mail cannot be part of a transaction, so its handler runs under a lease."""

from contextlib import asynccontextmanager

import lapse


@asynccontextmanager
async def lifespan(app: lapse.App):
    with open("mails.txt", "a", buffering=1) as app.state.mails:  # in place of a mail service
        yield


app = lapse.App(lifespan=lifespan)


@app.action("send_reminder", timeout="30s", concurrency=10)
def send_reminder(firing: lapse.Firing) -> None:
    # A crash in mid-attempt repeats this with the same id, by which a service can tell.
    app.state.mails.write(f"{firing.id} {firing.payload['email']} Your trial ends tomorrow.\n")
