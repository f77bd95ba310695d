"""Finding deadlines: the scan, schedule planning and incoming events."""
