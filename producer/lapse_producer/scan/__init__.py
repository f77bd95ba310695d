"""Finding deadlines that are about to fall due, and sending them to workers."""
