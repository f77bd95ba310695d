"""Users' Python code: registering it, loading it and calling it."""
