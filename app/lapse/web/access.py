"""Who is asking, and whether they may."""

import hashlib
import secrets
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from lapse.operations import tokens
from lapse.operations.definitions.stored import Actor
from lapse.operations.tokens import Holder
from lapse_runtime.fleet.node import Node
from lapse_runtime.postgres.pool import Database
from lapse_schemas.errors import Unavailable

REMOTE = "remote actions"  # the tag of the only routes that a runner may use


async def _database(request: Request) -> Database:
    node: Node = request.app.state.node
    if not node.heartbeat.last_beat:
        raise Unavailable("Lapse is waiting for PostgreSQL, or for `lapse migrate`. See /readyz.")
    return node.db


Db = Annotated[Database, Depends(_database)]
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def cookie_name(db: Database) -> str:
    """Browsers share cookies between a host's ports, where other namespaces may be served."""
    return f"{db.namespace}-sign-in"


async def _bearer(request: Request, db: Db, bearer: Bearer) -> Holder:
    if bearer and (holder := await tokens.holder_of_token(db, bearer.credentials.strip())):
        if holder.role == "runner" and REMOTE not in request.scope["route"].tags:
            raise HTTPException(403, f"{holder.name} is a runner. It can only run remote actions.")
        return holder
    detail = (
        "That token is not known. It may have been revoked."
        if bearer
        else "Send `Authorization: Bearer TOKEN`, with LAPSE_API_TOKEN or one from `lapse token`."
    )
    raise HTTPException(401, detail, {"www-authenticate": "Bearer"})


async def viewer(request: Request, db: Db, bearer: Bearer) -> Holder:
    secret = None if bearer else request.cookies.get(cookie_name(db))
    if not secret or not (holder := await tokens.holder_of_sign_in(db, secret)):
        holder = await _bearer(request, db, bearer)
    else:
        # Another site can make the browser send the cookie, but cannot read this from our pages.
        request.state.csrf = hashlib.sha256(f"csrf {secret}".encode()).hexdigest()
        sent = request.headers.get("x-csrf-token", "").encode()
        if request.method != "GET" and not secrets.compare_digest(
            sent, request.state.csrf.encode()
        ):
            raise HTTPException(403, "This page belongs to an earlier sign-in. Reload it.")
    request.state.holder = holder
    return holder


async def _operator(holder: Annotated[Holder, Depends(viewer)], bearer: Bearer) -> Actor:
    if holder.role == "viewer":
        raise HTTPException(403, f"{holder.name} is a viewer. Changes need an operator's token.")
    return Actor(holder.name, "api" if bearer else "console")


async def _runner(request: Request, holder: Annotated[Holder, Depends(viewer)]) -> Holder:
    if holder.role == "viewer":
        raise HTTPException(403, f"{holder.name} is a viewer. This needs a runner's token.")
    action = request.path_params.get("name")
    if action and holder.actions and action not in holder.actions:
        raise HTTPException(403, f"{holder.name} may run only {', '.join(holder.actions)}.")
    return holder


async def admin(holder: Annotated[Holder, Depends(viewer)]) -> None:
    if holder != tokens.ADMIN:
        raise HTTPException(403, "Tokens are managed with LAPSE_API_TOKEN, or by `lapse token`.")


TokenHolder = Annotated[Holder, Depends(_bearer)]
Operator = Annotated[Actor, Depends(_operator)]
Runner = Annotated[Holder, Depends(_runner)]
