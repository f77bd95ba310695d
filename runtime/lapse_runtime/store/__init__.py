"""The SQL behind Lapse's work. What touches users' tables is generated in `tables`."""
