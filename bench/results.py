"""The results file, and its tables."""

import statistics
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from bench.measure import Entry
from bench.works import Figures


class Result(msgspec.Struct):
    label: str
    version: str
    rows: int
    settings: dict[str, Any]
    measured_at: datetime
    runs: list[Figures]

    def median(self, figure: str) -> float:
        return statistics.median(run[figure] for run in self.runs)


class WorkResults(msgspec.Struct):
    title: str
    headline: str
    reference: str
    contenders: dict[str, Result] = {}

    @property
    def higher_is_better(self) -> bool:
        return self.headline == "per_second"

    def ranked(self) -> list[tuple[str, Result]]:
        return sorted(
            self.contenders.items(),
            key=lambda item: item[1].median(self.headline),
            reverse=self.higher_is_better,
        )

    def ratio(self, result: Result) -> float | None:
        reference = self.contenders.get(self.reference)
        if reference is None:
            return None
        return result.median(self.headline) / reference.median(self.headline)


class Results(msgspec.Struct):
    machine: dict[str, str] = {}
    works: dict[str, WorkResults] = {}

    @classmethod
    def read(cls, path: Path) -> Results:
        return msgspec.json.decode(path.read_bytes(), type=cls) if path.exists() else cls()

    def write(self, path: Path) -> None:
        path.write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")

    def record(self, entry: Entry) -> None:
        """Replace this contender's result for this work, and leave the others as they are."""
        work, contender = entry.work, entry.contender
        settings = asdict(contender)
        for name in ("name", "label", "rows", "lead"):
            del settings[name]
        results = self.works.setdefault(
            work.name, WorkResults(work.title, work.headline, work.reference)
        )
        results.contenders[contender.name] = Result(
            label=contender.label,
            version=contender.version,
            rows=entry.rows,
            settings=settings,
            measured_at=datetime.now(UTC).replace(microsecond=0),
            runs=[{name: round(value, 3) for name, value in run.items()} for run in entry.runs],
        )


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def markdown_table(work: WorkResults) -> str:
    """Each contender's medians, best first."""
    figures = list(dict.fromkeys(f for result in work.contenders.values() for f in result.runs[0]))
    titles = [figure.replace("_", " ") for figure in figures]
    lines = [
        [work.title, "rows", "runs", *titles, f"{work.headline.replace('_', ' ')} ratio"],
        [":--", *["--:"] * (len(figures) + 3)],
    ]
    for _, result in work.ranked():
        ratio = work.ratio(result)
        lines.append(
            [
                f"{result.label} ({result.version})" if result.version else result.label,
                f"{result.rows:,}",
                str(len(result.runs)),
                *(number(result.median(f)) if f in result.runs[0] else "" for f in figures),
                "" if ratio is None else f"{number(ratio)}x",
            ]
        )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
