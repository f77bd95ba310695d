"""Who may do what: named tokens, and the console's sign-ins. Only digests are stored."""

import hashlib
import secrets
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field

from lapse.operations.definitions import stored
from lapse.operations.definitions.stored import Actor
from lapse_runtime.postgres.pool import Database
from lapse_schemas.definitions import Definition, Fields
from lapse_schemas.definitions.base import Name
from lapse_schemas.errors import Invalid, Mistake, NotFound, did_you_mean
from lapse_schemas.validation import LowerCase

Role = Literal["viewer", "operator", "runner"]
SIGNED_IN_FOR = timedelta(days=7)


class Holder(NamedTuple):
    name: str
    role: Role | Literal["admin"]
    actions: Sequence[str] = ()  # the remote actions that a runner is limited to


ADMIN = Holder("LAPSE_API_TOKEN", "admin")


class NewToken(Definition):
    name: Name
    role: Annotated[Role, LowerCase] = "viewer"
    runs: list[Name] = Field([], alias="actions", max_length=100, description="For a runner.")

    def contradictions(self) -> Iterator[tuple[str, str]]:
        if self.role == "runner" and not self.runs:
            yield "actions", "must name the remote actions that the runner may claim."
        if self.role != "runner" and self.runs:
            yield "actions", "needs the role runner."


class Token(BaseModel):
    name: str
    role: Role
    actions: list[str]
    created_at: datetime
    created_by: str


class IssuedToken(Token):
    token: str = Field(description="Shown this once.")


async def list_tokens(db: Database) -> list[Token]:
    return [Token(**row) for row in await db.fetch("SELECT * FROM lapse.token ORDER BY name")]


async def create_token(db: Database, fields: Fields, actor: Actor) -> IssuedToken:
    new, secret = NewToken.parse(fields), f"lapse_{secrets.token_urlsafe(32)}"
    async with db.transaction() as session:
        remote = await session.fetchval("""
            SELECT ARRAY(SELECT name FROM lapse.definition
                         WHERE kind = 'action' AND fields -> 'remote' = 'true')""")
        if unknown := [action for action in new.runs if action not in remote]:
            guess = did_you_mean(unknown[0], remote)
            raise Invalid(Mistake("", "actions", f"{unknown[0]!r} is not a remote action.{guess}"))
        row = await session.fetchrow(
            """
            INSERT INTO lapse.token (name, role, digest, created_by, actions)
            VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING RETURNING *""",
            *(new.name, new.role, _digest(secret), actor.name, new.runs),
        )
        if not row or new.name == ADMIN.name:
            raise Invalid(Mistake("", "name", "is taken. Revoke that token, or choose another."))
        rights = {"role": new.role} | ({"actions": ", ".join(new.runs)} if new.runs else {})
        change = "create", f"token.{new.name}", None, rights
        await stored.log_changes(session, actor, [change])
    return IssuedToken(**row, token=secret)


async def revoke_token(db: Database, name: str, actor: Actor) -> None:
    """Browsers that signed in with it are signed out."""
    async with db.transaction() as session:
        role = await session.fetchval(
            "DELETE FROM lapse.token WHERE name = $1 RETURNING role", name
        )
        if not role:
            raise NotFound(f"There is no token named {name!r:.120}.")
        change = "revoke", f"token.{name}", {"role": role}, None
        await stored.log_changes(session, actor, [change])


async def holder_of_token(db: Database, token: str) -> Holder | None:
    if token and secrets.compare_digest(_digest(token), _digest(_admin_token(db))):
        return ADMIN
    row = await db.fetchrow(
        "SELECT name, role, actions FROM lapse.token WHERE digest = $1", _digest(token)
    )
    return Holder(*row) if row else None


async def sign_in(db: Database, holder: Holder) -> str:
    """Return the secret by which the browser is known from now on."""
    secret = secrets.token_urlsafe(32)
    named, admin = _sign_in_digests(db, secret)
    await db.execute(
        """
        WITH expired AS (DELETE FROM lapse.sign_in WHERE expires_at < now())
        INSERT INTO lapse.sign_in VALUES ($1, $2, now() + $3::interval)""",
        *((admin, None) if holder == ADMIN else (named, holder.name)),
        SIGNED_IN_FOR,
    )
    return secret


async def holder_of_sign_in(db: Database, secret: str) -> Holder | None:
    row = await db.fetchrow(
        """
        SELECT name, role FROM lapse.sign_in LEFT JOIN lapse.token ON name = sign_in.token
        WHERE sign_in.digest = CASE WHEN name IS NULL THEN $2::bytea ELSE $1::bytea END
          AND expires_at > now()""",
        *_sign_in_digests(db, secret),
    )
    if not row:
        return None
    return Holder(*row) if row["name"] else ADMIN


async def sign_out(db: Database, secret: str) -> None:
    digests = _sign_in_digests(db, secret)
    await db.execute("DELETE FROM lapse.sign_in WHERE digest IN ($1, $2)", *digests)


def _sign_in_digests(db: Database, secret: str) -> tuple[bytes, bytes]:
    """The admin's takes in LAPSE_API_TOKEN, so that changing that signs its browsers out."""
    return _digest(secret), _digest(f"{secret} {_admin_token(db)}")


def _admin_token(db: Database) -> str:
    return db.settings.api_token.get_secret_value().strip() if db.settings.api_token else ""


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
