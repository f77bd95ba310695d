"""Acting on deadlines: hold, claim, run, retry."""
