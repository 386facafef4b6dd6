"""Every answer but a result: {"error": {"message", "field"}}, with no traceback."""

import re

import orjson
from pydantic import ValidationError
from starlette.responses import Response

from tsrt.errors import InputError
from tsrt.serve import schemas

_LONGEST = 500  # a message may quote the request


class Refusal(Exception):
    def __init__(
        self,
        message: str,
        field: str | None = None,
        status: int = 422,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.message, self.field, self.status, self.headers = message, field, status, headers

    def response(self) -> Response:
        error = {"message": self.message[:_LONGEST], "field": self.field and self.field[:_LONGEST]}
        return Response(
            orjson.dumps({"error": error}), self.status, self.headers, "application/json"
        )


def overloaded(retry_after: int) -> Refusal:
    message = f"The server is at its capacity. Try again in {retry_after} s."
    return Refusal(message, status=429, headers={"Retry-After": str(retry_after)})


def check_limit(field: str | None, count: int, what: str, most: int, mend: str) -> None:
    if count > most:
        raise Refusal(f"{count:,} {what} are over this server's limit of {most:,}. {mend}.", field)


def from_validation(error: ValidationError) -> Refusal:
    faults = error.errors(include_url=False, include_input=False)
    for fault in faults:  # a misnamed field explains a missing one
        if fault["type"] == "extra_forbidden" and len(fault["loc"]) == 1:
            name, known = str(fault["loc"][0]), getattr(schemas, error.title).model_fields
            return Refusal(f"There is no field {name!r}. Choose from {', '.join(known)}.", name)
    first = faults[0]
    steps = [step for step in first["loc"] if not str(step).startswith("<")]  # a union's tags
    field = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in steps).removeprefix(".")
    if not field:
        return Refusal('The body must be a JSON object, such as {"series": [[1, 2, 3]], ...}.')
    if re.fullmatch(r"series\[\d+\]", field) and first["type"] == "list_type":
        return Refusal(f'{field} is not a list. For one series, send "series": [[1, 2, 3]].', field)
    return Refusal(f"{field}: {first['msg']}.", field)


def from_input_error(error: InputError) -> Refusal:
    """The library's messages name the series at fault, and the field is read from that."""
    message = str(error)
    series = re.search(r"\b(?:series|case) (\d+)", message, re.IGNORECASE)
    return Refusal(message, f"series[{series[1]}]" if series else "series")
