"""The REST API. Every route needs a token, and those that change something an operator's."""

from importlib import import_module
from pkgutil import iter_modules

from fastapi import APIRouter, Depends

from lapse.web import access, problems

_schema = problems.Problem.model_json_schema()
_schema["properties"]["errors"]["items"] = _schema.pop("$defs")["FieldError"]
_PROBLEM = {"description": "A problem.", "content": {problems.MEDIA_TYPE: {"schema": _schema}}}

router = APIRouter(
    prefix="/api",
    dependencies=[Depends(access.viewer)],
    responses={"4XX": _PROBLEM, "503": _PROBLEM},
)
for _module in iter_modules(__path__):
    router.include_router(import_module(f"{__name__}.{_module.name}").router)
