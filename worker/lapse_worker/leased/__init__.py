"""Firings whose effect is outside the claim's transaction, and runs under a lease."""
