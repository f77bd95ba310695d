"""The words of an alert, in Slack's format."""

import html
import re
from collections.abc import Sequence

from lapse_runtime.store.alerts import News

MOST_LINES = 12
LONGEST_MESSAGE = 2_000  # Discord refuses more
LONGEST_QUOTE = 400  # once it is escaped, so that any one line fits
_ROOM_FOR_THE_COUNTS = 70

_RAISED = {
    "parked": "{subject} has {size:,} parked, with no retries left. The last error: {detail}",
    "broken": "{subject} is broken: {detail}",
    "stalled": "The schedule {subject} should have fired at {detail}, and has not.",
    "concern": "{detail}",
}
_RECOVERED = {
    "parked": "{subject} has nothing parked any more.",
    "broken": "{subject} is no longer broken.",
    "stalled": "The schedule {subject} is no longer stalled.",
    "concern": "{subject} no longer needs attention.",
}


def compose(namespace: str, news: Sequence[News]) -> dict[str, object]:
    lines = [f"*Lapse* ({quoted(namespace)})"]
    for line in map(_line, news[:MOST_LINES]):
        if _length("\n".join([*lines, line])) > LONGEST_MESSAGE - _ROOM_FOR_THE_COUNTS:
            break
        lines.append(line)
    if others := news[len(lines) - 1 :]:
        over = sum(each.is_over for each in others)
        lines.append(f"And {len(others) - over:,} more faults and {over:,} more recoveries.")
    return {"text": "\n".join(lines), "parse": "none", "unfurl_links": False, "unfurl_media": False}


def _length(text: str) -> int:
    """In UTF-16 units, which is the most that any service counts."""
    return len(text.encode("utf-16-le")) // 2


def _line(news: News) -> str:
    values = {"subject": quoted(news.subject), "detail": quoted(news.detail), "size": news.size}
    if not news.is_over:
        return f"\N{LARGE RED CIRCLE} {_RAISED[news.kind].format(**values)}"
    if news.is_untold:
        return f"\N{LARGE YELLOW CIRCLE} Over by now: {_RAISED[news.kind].format(**values)}"
    return f"\N{LARGE GREEN CIRCLE} {_RECOVERED[news.kind].format(**values)}"


def quoted(text: str) -> str:
    """Users' text, on one line, unable to mention, link or format.

    Slack needs & < > escaped. It, and services like it, also act on a bare @name, #channel, URL
    or host name, which an invisible space breaks up.
    """
    line = " ".join(text.replace("`", "'").split())
    kept = line[:LONGEST_QUOTE]
    while _length(inert := _inert(kept)) > LONGEST_QUOTE:
        kept = kept[: len(kept) * 9 // 10]
    return f"`{inert}`" if kept == line else f"`{inert}\N{HORIZONTAL ELLIPSIS}`"


def _inert(text: str) -> str:
    broken_up = re.sub(r"[@#]|:(?=//)|\.(?=\w)", "\\g<0>\N{ZERO WIDTH SPACE}", text)
    return html.escape(broken_up, quote=False)
