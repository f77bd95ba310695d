"""From hints to claims: what is due, what it is bound to, and whether there is room to run it."""
