"""Firings that the user's own service claims and runs.

A worker makes every decision about a due timer that it would make before running it: overlap,
missed slots, `too_late` and vetoes. Then it offers the timer, and `lapse.claim` starts it.
The service writes down how the attempt ended, and any worker collects that.
"""
