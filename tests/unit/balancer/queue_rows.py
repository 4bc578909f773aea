"""A waiting job as `squeue` lists it, for tests to vary."""

from slurm_bridge.server.nodes import demand

JOB = dict.fromkeys(demand.JOB_FIELDS, "") | {
    "JobArrayID": "7",
    "UserName": "lab1",
    "State": "PENDING",
    "Reason": "Resources",
    "PriorityLong": "1",
    "Partition": "batch",
    "SubmitTime": "100",
    "TimeLimit": "1-02:00:00",
    "NumNodes": "1",
    "NumCPUs": "1",
    "NumTasks": "1",
    "MinMemory": "1G",
    "OverSubscribe": "OK",
    "tres-alloc": "cpu=1,mem=1G,node=1,billing=1",
}
