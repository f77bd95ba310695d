"""What all parts of Lapse agree on. Nothing here does I/O."""
