"""Lapse makes things happen at their deadline, once, however many copies of it run."""
