"""Trying Lapse: private servers, and a sample shop."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from lapse.cli.common import cli, say, with_database
lazy from lapse.demo.shop import set_up, trade
lazy from lapse.demo.show import run_demo
lazy from lapse.dev import serve
lazy from lapse_runtime import logs
lazy from lapse_runtime.postgres.pool import Database


@cli.command()
def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Keep running until Ctrl-C.")] = False,
) -> None:
    """Run a sample shop on private servers, kill a worker, and check that all was done once."""
    _treat_stop_signals_as_ctrl_c()
    run_demo(keep=keep)


@cli.command()
def shop() -> None:
    """Run the sample shop in the schema `shop` of LAPSE_DATABASE_URL, until stopped.

    Workers need LAPSE_APP=lapse.demo.shop:app to cancel its unpaid orders.
    """
    _treat_stop_signals_as_ctrl_c()
    with suppress(KeyboardInterrupt):
        with_database(_keep_shop)


async def _keep_shop(db: Database) -> None:
    logs.configure(db.settings, "shop")
    await set_up(db)
    say("The shop is open.")
    await trade(db, crowd=2)


@cli.command()
def dev(
    directory: Annotated[Path, typer.Option("--dir", help="Where the servers keep their data.")],
) -> None:
    """Run a private PostgreSQL and Kafka until stopped. When ready, writes DIR/env."""
    serve(directory)


def _treat_stop_signals_as_ctrl_c() -> None:
    """By way of SIGINT, which asyncio turns into an orderly cancellation."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` has it ignored
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
