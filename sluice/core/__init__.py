"""What every controller and command builds on.

`resources` models the API's objects, `kube` reads and writes them, `control` turns their changes
into calls of a reconciler, and `remote` runs programs on hosts.
"""
