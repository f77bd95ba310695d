"""What two or more parts of Lapse run on."""
