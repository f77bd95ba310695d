from fastapi import APIRouter, Depends

from lapse.operations import tokens
from lapse.operations.paging import Page, whole
from lapse.operations.tokens import IssuedToken, NewToken, Token
from lapse.web.access import Db, Operator, admin
from lapse.web.inputs import Body, body_schema

router = APIRouter(prefix="/tokens", tags=["tokens"], dependencies=[Depends(admin)])


@router.get("")
async def list_tokens(db: Db) -> Page[Token]:
    return whole(await tokens.list_tokens(db))


@router.post("", status_code=201, openapi_extra=body_schema(NewToken))
async def create_token(db: Db, actor: Operator, body: Body) -> IssuedToken:
    return await tokens.create_token(db, body, actor)


@router.delete("/{name}", status_code=204)
async def revoke_token(db: Db, actor: Operator, name: str) -> None:
    await tokens.revoke_token(db, name, actor)
