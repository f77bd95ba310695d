"""Measures Lapse and its peers doing the same work on the same servers: `python -m bench`."""
