"""Errors, as RFC 9457 problems for the API and as pages for the console."""

from http import HTTPStatus
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import RedirectResponse

from lapse.web.rendering import render
from lapse_runtime.logs import log
from lapse_runtime.postgres import errors
from lapse_schemas.errors import Conflict, Invalid, LapseError, Mistake, NotFound, Unavailable

MEDIA_TYPE = "application/problem+json"
RAISED_BY_FASTAPI = (HTTPException, RequestValidationError)
_STATUSES = {Invalid: 422, NotFound: 404, Conflict: 412, Unavailable: 503, LapseError: 400}


class FieldError(BaseModel):
    field: str
    detail: str


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[FieldError] = []


async def answer(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = Invalid(
            *(
                Mistake("", str(each["loc"][1]), f"{each['msg'].removeprefix('Input ')}.")
                for each in error.errors()
            )
        )
    status, detail = _explain(error)
    mistakes = error.mistakes if isinstance(error, Invalid) else ()
    problem = Problem(
        title=HTTPStatus(status).phrase,
        status=status,
        detail=detail,
        errors=[FieldError(field=each.field, detail=each.message) for each in mistakes],
    )
    path, query = request.scope["path"], request.scope["query_string"].decode("latin-1")
    if path.startswith("/api/") or request.method != "GET":
        headers = error.headers if isinstance(error, HTTPException) else None
        return Response(problem.model_dump_json(), status, headers, MEDIA_TYPE)
    if status == HTTPStatus.UNAUTHORIZED:
        wanted = urlencode({"next": f"{path}?{query}".rstrip("?")})
        return RedirectResponse(f"/sign-in?{wanted}", HTTPStatus.SEE_OTHER)
    return render(request, "problem", status_code=status, problem=problem)


def _explain(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, ClientDisconnect):
        return 400, "The request was cut short."
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return status, str(error)
    # The cause goes to the log only: whoever asks may not have shown a token yet.
    if errors.is_outage(error) or errors.is_contention(error):
        log.warning("a request could not use PostgreSQL", error=errors.error_text(error))
        return 503, "PostgreSQL cannot be reached, or is too busy. Try again."
    log.error("a request failed", exc_info=error)
    return 500, "Lapse made a mistake. Its log has the details."
