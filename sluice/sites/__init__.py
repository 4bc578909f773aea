"""Sites, and the Hosts whose machines their `drivers` make.

The Host is written first, and its id tags the machine. `instances` is what the Host's life cycle
calls: it leads to `making`, `suspending`, `migrating` and `destroying`, which each work on one of
the `scopes`. All Hosts of a Site share one driver and one listing of its machines, in `links`.
"""
