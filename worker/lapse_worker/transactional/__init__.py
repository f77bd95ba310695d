"""Firings whose effect commits with their claim, and so happens exactly once."""
