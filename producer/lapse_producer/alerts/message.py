"""The words of an alert, in Slack's format."""

import html
import re
from collections.abc import Sequence

from lapse_runtime.store.alerts import News

MOST_LINES = 12
LONGEST_QUOTE = 200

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
    lines = [f"*Lapse* ({quoted(namespace)})", *map(_line, news[:MOST_LINES])]
    if others := news[MOST_LINES:]:
        over = sum(each.is_over for each in others)
        lines.append(f"And {len(others) - over:,} more faults and {over:,} more recoveries.")
    return {"text": "\n".join(lines), "parse": "none", "unfurl_links": False, "unfurl_media": False}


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
    if len(line) > LONGEST_QUOTE:
        line = f"{line[:LONGEST_QUOTE]}\N{HORIZONTAL ELLIPSIS}"
    inert = re.sub(r"[@#]|:(?=//)|\.(?=\w)", "\\g<0>\N{ZERO WIDTH SPACE}", line)
    return f"`{html.escape(inert, quote=False)}`"
