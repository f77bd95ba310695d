"""Named tokens for the API and the console."""

from typing import Annotated

import typer

from lapse.cli.common import AsJson, actor, cli, confirm, print_page, with_database
lazy from lapse.operations.paging import whole
lazy from lapse.operations.tokens import create_token, list_tokens, revoke_token

token = typer.Typer(no_args_is_help=True, help="Create or revoke a token.")
cli.add_typer(token, name="token")


@cli.command()
def tokens(as_json: AsJson = False) -> None:
    """List the named tokens of the API and the console."""
    page = whole(with_database(list_tokens))
    print_page("Tokens", page, "name role actions created_at created_by", as_json)


@token.command()
def create(
    name: Annotated[str, typer.Argument(help="Who or what it is for. The change log shows this.")],
    role: Annotated[
        str | None, typer.Option(help="viewer (the default), operator, or runner.")
    ] = None,
    action: Annotated[
        list[str] | None, typer.Option(help="A remote action that a runner may claim. Repeat it.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print a new token. It cannot be shown again."""
    fields = {
        "name": name,
        "role": role or ("runner" if action else "viewer"),
        "actions": action or [],
    }
    issued = with_database(lambda db: create_token(db, fields, actor()))
    confirm(as_json, issued, issued.token)


@token.command()
def revoke(name: str, as_json: AsJson = False) -> None:
    """Stop a token from working, and sign its browsers out."""
    with_database(lambda db: revoke_token(db, name, actor()))
    confirm(as_json, {"revoked": name}, f"Revoked {name}.")
