"""Checking, storing and editing definitions."""
