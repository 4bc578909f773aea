"""What the bridge knows of its pods and of Slurm.

`records` takes each pod through the stages in `lifecycle`, saves what must last in the `ledger`,
and tells watchers through the `feed`. The `monitor` polls Slurm once for all of them.
"""
