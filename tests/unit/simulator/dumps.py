"""A fake of sacct's printing, in each of its forms. The end-to-end tests read the real one's."""

import datetime
import json
import random

EPOCH = 1772442000
FORMAT = (
    "JobID JobName User Partition State Submit Eligible Start End Elapsed Timelimit NNodes NCPUS"
)
_WIDTHS = {"JobID": -12, "NNodes": 8} | dict.fromkeys(("Submit", "Eligible", "Start", "End"), 19)


def history(count, seed=0, first_id=1):
    """Jobs that all ran, in order of becoming eligible."""
    draw, jobs, now = random.Random(seed), [], EPOCH
    for index in range(count):
        now += draw.randint(1, 300)
        nodes, run = draw.choice((1, 1, 2, 4)), draw.choice((7, 3601, 90_001, 1_000_001))
        jobs.append(
            {
                "id": draw.choice((f"{first_id + index}", f"{first_id}_{index}")),
                "name": "solve it",
                "user": f"user{draw.randrange(200)}",
                "partition": draw.choice(("short", "long")),
                "submit": now - draw.choice((0, 0, 500)),
                "eligible": now,
                "start": now + draw.choice((0, 3, 4000)),
                "run": run + draw.randrange(3600),
                "limit": (run // 3600 + 2) * 3600,
                "nodes": nodes,
                "cpus": nodes * draw.choice((2, 8, 36)),
                "memory": nodes * 1024 * draw.choice((1, 4, 64)),
                "gpus": nodes * draw.choice((0, 0, 2)),
            }
        )
    return jobs


def _clock(seconds):
    days, rest = divmod(seconds, 86400)
    return f"{days}-" * bool(days) + f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def _records(job, steps, time_format):
    def date(seconds):
        moment = datetime.datetime.fromtimestamp(seconds, datetime.UTC)
        return str(seconds) if time_format == "%s" else moment.strftime(time_format)

    gpus = f"gres/gpu={job['gpus']}," * bool(job["gpus"])
    tres = f"cpu={job['cpus']},{gpus}mem={job['memory'] // 1024}G,node={job['nodes']}"
    energy = f"energy={job['run'] * job['cpus']}," * job.get("metered", False)
    record = {
        "JobID": job["id"],
        "JobName": job["name"],
        "User": job["user"],
        "QOS": "normal",
        "Account": "physics",
        "Partition": job["partition"],
        "State": "COMPLETED",
        **{name: date(job[name.lower()]) for name in ("Submit", "Eligible", "Start")},
        "End": date(job["start"] + job["run"]),
        "Elapsed": _clock(job["run"]),
        "ElapsedRaw": job["run"],
        "Timelimit": _clock(job["limit"]),
        "TimelimitRaw": job["limit"] // 60,
        "NNodes": job["nodes"],
        "NCPUS": job["cpus"],
        "AllocTRES": f"billing={job['cpus']},{energy}{tres}",
        "ReqTRES": f"billing=1,{tres}",
        "Constraints": job.get("constraints", ""),
    }
    blank = dict.fromkeys(("User", "Partition", "QOS", "Timelimit", "TimelimitRaw", "ReqTRES"), "")
    own = (blank | {"JobID": f"{job['id']}.{step}", "JobName": step} for step in steps)
    return [record, *(record | step for step in own)]


def text(jobs, names=FORMAT, *, delimiter="|", end="", header=True, steps=(), dates="%FT%T"):
    """With no delimiter, in fixed widths."""
    names = names.split()
    records = (each for job in jobs for each in _records(job, steps, dates))
    rows = [names] * header + [[str(record[name]) for name in names] for record in records]
    if delimiter:
        return "".join(delimiter.join(row) + end + "\n" for row in rows)

    def aligned(name, cell):
        width = abs(signed := _WIDTHS.get(name, 10))
        if cell == name:
            cell = cell[:width]
        elif len(cell) > width and name != "Elapsed":
            cell = cell[: width - 1] + "+"
        return (cell.ljust(width) if signed < 0 else cell.rjust(width)) + " "

    lines = ["".join(map(aligned, names, row)) for row in rows]
    lines[header:header] = ["".join("-" * abs(_WIDTHS.get(n, 10)) + " " for n in names)] * header
    return "\n".join(lines) + "\n"


def document(jobs, version):
    """As the data_parser of this version has it, or before 39 the OpenAPI plugin."""

    def number(value):
        if version < 39:
            return value
        return {"set": value is not None, "infinite": False, "number": value or 0}

    def of(index, job):
        head, _, task = job["id"].partition("_")
        counts = {"cpu": job["cpus"], "mem": job["memory"], "energy": -2, "node": job["nodes"]}
        tres = [{"type": kind, "name": None, "count": n} for kind, n in counts.items()]
        tres += [{"type": "gres", "name": "gpu", "count": job["gpus"]}] * bool(job["gpus"])
        times = {"submission": job["submit"], "eligible": job["eligible"], "elapsed": job["run"]}
        times |= {"start": job["eligible" if version < 38 else "start"], "suspended": 0}
        times |= {"end": job["start"] + job["run"], "limit": number(job["limit"] // 60)}
        return {
            "allocation_nodes": job["nodes"],
            "array": {
                "job_id": int(head) * bool(task),
                "task_id": number(int(task) if task else None),
            },
            "het": {"job_id": 0, "job_offset": number(None)},
            "job_id": 900_000 + index if task else int(head),
            **{name: job[name] for name in ("name", "user", "partition")},
            "cluster": "hpc",
            "state": {"current": ["COMPLETED"] if version > 39 else "COMPLETED"},
            "steps": [{"step": {"id": f"{head}.batch"}, "time": {"elapsed": 1}}],
            "time": times,
            "tres": {"allocated": tres, "requested": tres},
        }

    listed = [of(index, job) for index, job in enumerate(jobs)]
    whole = {"meta": {"plugin": {"type": f"v0.0.{version}"}}, "jobs": listed, "errors": []}
    return json.dumps(whole, indent=None if version > 40 else 2)
