"""Something that needs a person's attention."""

from datetime import datetime

from pydantic import BaseModel, Field


class Concern(BaseModel):
    state: str = Field(description="A word such as broken, late, parked or waiting.")
    name: str | None = Field(description="What it is about. The summary then continues the name.")
    summary: str
    cause: str | None = None
    since: datetime | None = None

    def __str__(self) -> str:
        sentence = " ".join(filter(None, [self.name, self.summary]))
        return f"{sentence.rstrip('.')}: {self.cause}" if self.cause else sentence
