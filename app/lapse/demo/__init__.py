"""A sample shop, and the demo that runs it on private servers."""
