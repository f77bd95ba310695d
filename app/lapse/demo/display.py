"""The demo on screen: a live picture in a terminal, and plain lines elsewhere."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from lapse.demo.fleet import Member
from lapse.demo.tally import Count

WIDTH = 80
_BARS = " ▁▂▃▄▅▆▇█"
_CHART_ROWS = ("10 s", "1 s", "100 ms", "10 ms")  # the lateness that fills each row


@dataclass
class Scene:
    length: float  # in seconds, as is every time here
    members: list[Member]
    elapsed: float = 0
    counts: list[Count] = field(default_factory=list)
    lateness: dict[int, float] = field(default_factory=dict)
    news: Text = field(default_factory=Text)


class Display:
    def __init__(self) -> None:
        self._console = Console(highlight=False, markup=False)
        self._console.width = min(self._console.width, WIDTH)
        self._live = Live(console=self._console, auto_refresh=False)
        self._last_line_at = 0.0

    def say(self, text: str, style: str = "") -> None:
        self._console.print(text, style=style, soft_wrap=True)

    def announce(self, scene: Scene, news: str, style: str) -> None:
        scene.news = Text(news, style)
        if not self._console.is_interactive:
            self.say(f"{scene.elapsed:3.0f} s  {news}")

    @contextmanager
    def showing(self, scene: Scene) -> Iterator[None]:
        """Leaves the final counts on screen."""
        if self._console.is_interactive:
            with self._live:
                yield
        else:
            yield
            self._console.print("", _counts(scene.counts), "")

    def show(self, scene: Scene) -> None:
        if self._console.is_interactive:
            self._live.update(_picture(scene), refresh=True)
        elif scene.elapsed >= self._last_line_at + 3:
            self._last_line_at = scene.elapsed
            due, done = sum(c.due for c in scene.counts), sum(c.done for c in scene.counts)
            self.say(f"{scene.elapsed:3.0f} s  {due:,} due, {done:,} done")


def _picture(scene: Scene) -> RenderableType:
    heading = Table.grid(Column(), Column(ratio=1), Column(), padding=(0, 1), expand=True)
    heading.add_row(
        Text("Lapse runs a shop", "bold"),
        ProgressBar(scene.length, scene.elapsed, complete_style="cyan", finished_style="cyan"),
        Text(f"{scene.elapsed:2.0f} s", "dim"),
    )
    parts = _counts(scene.counts), _chart(scene), _fleet(scene.members)
    return Group("", heading, scene.news, *(row for part in parts for row in ("", part)))


def _counts(counts: list[Count]) -> Table:
    headings = "called off", "due", "done", "twice", "early", "late: p50", "p99", "worst"
    table = Table(
        Column("", width=13),
        *(Column(heading, justify="right", width=max(len(heading), 6)) for heading in headings),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=0,
        header_style="dim",
        border_style="dim",
        expand=True,
    )
    for count in counts:
        table.add_row(
            count.kind,
            Text(f"{count.called_off:,}", "dim"),
            f"{count.due:,}",
            Text(f"{count.done:,}", "bold"),
            *(Text(f"{n:,}", "bold red" if n else "green") for n in (count.twice, count.early)),
            *map(_duration, count.lateness or ()),
        )
    return table


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def _chart(scene: Scene) -> RenderableType:
    """Each half second's worst lateness, on a logarithmic scale."""
    worst = [scene.lateness.get(step, 0) for step in range(int(scene.length * 2))]
    lines = [Text("Worst lateness, as time passes", "dim")]
    for row, label in enumerate(_CHART_ROWS):
        line = Text.assemble((f"{label:>13} ┤", "dim"))
        for seconds in worst:
            height = math.log10(max(seconds * 1000, 1)) - (len(_CHART_ROWS) - 1 - row)
            bar = _BARS[min(max(math.ceil(height * 8), 0), 8)]
            line.append(bar, "cyan" if seconds < 1 else "yellow")
        lines.append(line)
    return Group(*lines)


def _fleet(members: list[Member]) -> Table:
    table = Table.grid(Column(width=13), Column(width=22), Column(ratio=1), expand=True)
    table.add_column(justify="right", width=13)
    most = max(member.done for member in members) or 1
    for member in members:
        colour = "red" if member.killed else "green" if member.is_ready else "yellow"
        cells: list[RenderableType] = [member.name, Text(f"● {_state(member)}", colour)]
        if member.acts:
            bar = ProgressBar(most, member.done, complete_style=colour, finished_style=colour)
            cells += bar, f"{member.done:,} done"
        table.add_row(*cells)
    return table


def _state(member: Member) -> str:
    if member.killed:
        return "killed"
    if not member.is_ready:
        return "starting"
    doing = {"producer": "scanning", "worker": f"on {member.partitions} partitions"}
    return doing.get(member.role, "running")
