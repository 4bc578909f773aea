"""The level-triggered control loop.

A Runtime keeps a Store of each kind that a controller asks for, and `syncing` keeps those in step
with the API server. The changes of the kinds that people write come from kopf, in `operating`.
Each change puts keys on work queues, which start once every Store is full. `reconciling` is the
frame around the work on one object, and `daemon` that around the process, with its election.
"""
