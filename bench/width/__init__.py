"""How Lapse holds up as work changes shape and grows. Needs Linux, for /proc."""
