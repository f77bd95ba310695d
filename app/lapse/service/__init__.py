"""Running remote actions in a Python application. `lapse.django` and `lapse.sqlalchemy` use it.

Only the handler and `finish` use the application's own connections. Claims and heartbeats have a
small pool of their own, so that they go on when the application's is exhausted.
"""
