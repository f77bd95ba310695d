"""Forgetting what has been removed from the code."""

from typing import Annotated

import typer

from lapse.cli.common import AsJson, actor, cli, confirm, with_database
lazy from lapse.operations.forgetting import forget as forget_name


@cli.command()
def forget(
    name: Annotated[str, typer.Argument(help="A Python action, or a `veto` hook's function.")],
    cancel_timers: Annotated[
        bool, typer.Option(help="Cancel the timers that wait for it.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Forget a handler or a veto that has been removed from the code."""
    cancelled = with_database(
        lambda db: forget_name(db, name, actor(), cancel_timers=cancel_timers)
    )
    also = f" {cancelled:,} timers were cancelled." if cancelled else ""
    confirm(as_json, {"forgotten": name, "cancelled": cancelled}, f"Forgot {name}.{also}")
