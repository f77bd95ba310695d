"""Connections to PostgreSQL, their errors, and the schema's migrations."""
