"""A few minutes in the life of a busy centre: its settings, its jobs, and what it records."""

import random

USERS = {"ada": "climate", "robot": "climate", "admin": "physics", "nobody": "physics"}
SETTINGS = (
    "AccountingStorageTRES=gres/gpu",
    "PriorityType=priority/multifactor",
    *("PriorityWeightAge=1000", "PriorityMaxAge=10", "PriorityCalcPeriod=1"),
    *("PriorityWeightFairshare=500", "PriorityWeightJobSize=300", "PriorityWeightQOS=400"),
    "SchedulerParameters=batch_sched_delay=0,bf_interval=10,bf_max_job_test=30,bf_resolution=10",
    # In a lower tier, a second's chance decides when these get both nodes, and with that a tenth
    # of their mean wait.
    "PartitionName=wide Nodes=strict-[1-2] MaxTime=10 PriorityTier=3",
    "PartitionName=serial Nodes=strict-1 MaxTime=10",
    "PartitionName=gpu Nodes=strict-2 MaxTime=10 PriorityTier=2",
)
PREPARE = """
sacctmgr -i add qos capped set MaxTRESPerUser=cpu=4
sacctmgr -i add qos urgent set Priority=10 MaxJobsPerUser=1
sacctmgr -i add user admin,nobody account=physics
sacctmgr -i modify account climate,physics set qos=normal,capped,urgent
sacctmgr -i modify account climate set fairshare=3
sacctmgr -i modify account climate,physics set rawusage=0
sacctmgr -i modify user where name=ada,robot account=climate set rawusage=0
"""
WAIT = "while squeue -h | grep -q .; do sleep 0.5; done"
RESTORE = """
sacctmgr -i modify account climate set fairshare=1
sacctmgr -i modify account climate,physics set qos=normal
sacctmgr -i delete user admin,nobody
sacctmgr -i delete qos capped,urgent
"""
FIELDS = "JobID,User,Account,Partition,QOS,Submit,Eligible,Start,End,Elapsed,Timelimit,State"
JOBS = 100


def records(since):
    """The files that the centre's admin would send, and the command that prints each."""
    return {
        "sacct.txt": f"sacct -aXP -S {since} -r wide,serial,gpu -o {FIELDS},ReqTRES,AllocTRES",
        "slurm.conf": "cat /etc/slurm/slurm.conf",
        "confinement.conf": "cat /etc/slurm/confinement.conf",
        "accounts.cfg": "f=$(mktemp); sacctmgr dump strict file=$f >/dev/null 2>&1; cat $f; rm $f",
        "qos.txt": "sacctmgr -P show qos",
    }


def arguments(folder):
    """Of `sluice sim run`, for those files."""
    return [
        *("--trace", folder / "sacct.txt", "--slurm-conf", folder / "slurm.conf"),
        *("--sacctmgr", folder / "accounts.cfg", "--sacctmgr", folder / "qos.txt"),
    ]


def submissions(seed):
    """A script, which hands the jobs in faster than they can run."""
    draw, lines = random.Random(seed), []
    for _ in range(JOBS):
        user, seconds = draw.choice(list(USERS)), draw.randint(6, 26)
        partition = draw.choices(["wide", "serial", "gpu"], [4, 4, 2])[0]
        size, qos = {
            "wide": (f"-N2 --ntasks-per-node={draw.choice([2, 4])}", "normal"),
            "serial": (f"-c{draw.choice([1, 2, 2, 4])}", "capped"),
            "gpu": (f"-c{draw.choice([2, 4])} --gpus=1", draw.choice(["normal", "urgent"])),
        }[partition]
        options = f"-p{partition} -q{qos} -A{USERS[user]} -t{draw.choice([1, 1, 2])} {size}"
        lines += [
            f"runuser -u {user} -- sbatch -Q -D/tmp -o/dev/null {options} --wrap='sleep {seconds}'",
            f"sleep {draw.expovariate(4):.2f}",
        ]
    return "\n".join(lines)
