"""Why a record cannot be used."""

from lapse_schemas.messages import Reason


class Refused(Exception):
    """The record becomes a dead letter."""

    def __init__(self, reason: Reason, detail: str) -> None:
        # It may quote the record, and is stored as text.
        super().__init__(detail.replace("\0", "\\0").encode(errors="backslashreplace").decode())
        self.reason = reason
