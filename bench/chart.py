"""Draws results as SVG bars, on a card that follows the reader's light or dark theme."""

from collections.abc import Iterable, Iterator
from html import escape

from bench.results import WorkResults, number

WIDTH = 760
MARGIN = 20
BARS_LEFT = 240
LONGEST_BAR = 410
ROW = 24
HEADING = 44

STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 15px } .title, .ours { font-weight: 600 } .note { fill: #59636e }
.card { fill: #fff } .bar { fill: #afb8c1 } .bar.ours { fill: #0969da }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 }
  .card { fill: #0d1117 } .bar { fill: #59636e } .bar.ours { fill: #4493f8 }
}
"""


def draw(works: Iterable[WorkResults]) -> str:
    """One panel for each work. Contenders whose names start with `lapse` stand out."""
    shapes: list[str] = []
    top = 0
    for work in works:
        shapes.extend(_panel(work, top))
        top += HEADING + ROW * len(work.contenders)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {top + MARGIN}"'
            f' width="{WIDTH}" role="img">',
            "<title>Benchmark results</title>",
            f"<style>{STYLE}</style>",
            '<rect class="card" width="100%" height="100%" rx="8"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _panel(work: WorkResults, top: int) -> Iterator[str]:
    unit, note = (
        ("/s", "higher is better") if work.higher_is_better else (" ms", "p99, lower is better")
    )
    yield _text(MARGIN, top + HEADING - 10, work.title, "title")
    yield _text(WIDTH - MARGIN, top + HEADING - 10, note, "note", anchor="end")
    largest = max(result.median(work.headline) for result in work.contenders.values())
    for place, (name, result) in enumerate(work.ranked()):
        value = result.median(work.headline)
        length = max(1, round(LONGEST_BAR * value / largest))
        y = top + HEADING + ROW * place
        style = "ours" if name.startswith("lapse") else "peer"
        yield _text(BARS_LEFT - 10, y + 16, result.label, style, anchor="end")
        box = f'x="{BARS_LEFT}" y="{y + 3}" width="{length}" height="17"'
        yield f'<rect class="bar {style}" {box}/>'
        yield _text(BARS_LEFT + length + 8, y + 16, number(value) + unit, style)


def _text(x: int, y: int, words: str, style: str, anchor: str = "start") -> str:
    return f'<text class="{style}" x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'
