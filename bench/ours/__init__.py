"""Lapse as a contender."""
