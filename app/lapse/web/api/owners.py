from fastapi import APIRouter

from lapse.operations.definitions import owners
from lapse.web.access import Db, Operator
from lapse.web.inputs import Body, body_schema
from lapse_schemas.definitions import Definition

router = APIRouter(tags=["definitions"])


class Transfer(Definition):
    to: str | None


@router.post("/definitions/{name}/transfer", openapi_extra=body_schema(Transfer))
async def transfer_definition(
    db: Db, actor: Operator, name: str, body: Body
) -> dict[str, list[str]]:
    """Hand a definition, such as `expiry.coupons`, to another owner. Null leaves it with none."""
    moved = await owners.transfer(db, [name], Transfer.parse(body).to, actor)
    return {"transferred": list(map(str, moved))}
