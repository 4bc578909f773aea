"""The Hosts of the pool, and their life cycle.

`lifecycle` has a handler for each phase, which returns one of the `results`. `phases` has the
allowed transitions and the only code that writes a Host's phase. The handlers work through
`checking`, `cleaning` and a `power` switch. They keep all that they depend on in the Host, so a new
manager goes on where the last one stopped.
"""
