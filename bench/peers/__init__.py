"""The contenders that are not Lapse. Each has an adapter, and a worker program that it starts."""
