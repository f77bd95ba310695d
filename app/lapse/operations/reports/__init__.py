"""What an installation is doing and has done, read from the database alone."""
