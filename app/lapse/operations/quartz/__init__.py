"""Importing from Quartz: `tables` reads, `conversion` translates, and `output` writes."""
