"""What scenarios report, the file that keeps it, and its table."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import msgspec

from bench.results import number


class Figure(msgspec.Struct, omit_defaults=True):
    what: str
    value: float
    unit: str
    reference: str = ""
    reference_value: float | None = None

    def against(self, reference: str, value: float) -> Figure:
        return Figure(self.what, self.value, self.unit, reference, value)

    def cells(self) -> list[str]:
        measured = [self.what, f"{number(self.value)} {self.unit}"]
        if self.reference_value is None:
            return [*measured, "", ""]
        ratio = f"{number(self.value / self.reference_value)}x" if self.reference_value else ""
        return [*measured, f"{self.reference}: {number(self.reference_value)} {self.unit}", ratio]


def compared(figures: list[Figure], reference: str, theirs: list[Figure]) -> Iterator[Figure]:
    for figure, other in zip(figures, theirs, strict=True):
        yield figure.against(reference, other.value)


class Outcome(msgspec.Struct):
    scale: float
    measured_at: datetime
    seconds: int  # that the whole scenario took
    figures: list[Figure]


class Results(msgspec.Struct):
    machine: dict[str, str] = {}
    scenarios: dict[str, Outcome] = {}

    @classmethod
    def read(cls, path: Path) -> Results:
        return msgspec.json.decode(path.read_bytes(), type=cls) if path.exists() else cls()

    def write(self, path: Path) -> None:
        path.write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")

    def markdown_table(self, names: list[str]) -> str:
        lines = [["scenario", "what", "measured", "reference", "ratio"]]
        lines.append([":--", ":--", "--:", "--:", "--:"])
        for name in names:
            if outcome := self.scenarios.get(name):
                title = name if outcome.scale == 1 else f"{name} (scale {outcome.scale:g})"
                lines += ([title, *figure.cells()] for figure in outcome.figures)
        return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
