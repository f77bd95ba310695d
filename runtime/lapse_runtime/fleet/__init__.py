"""A process as a member of the fleet: its heartbeat, its clock and what it knows of the others."""
