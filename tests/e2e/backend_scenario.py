"""Takes one back end through all that pods need of it, as root on the controller.

Usage: backend_scenario.py BACKEND [URL]. It prints what the back end made of each step, and the
output of the commands that it parsed. tests/conformance.py judges that.
"""

import asyncio
import dataclasses
import json
import os
import pathlib
import re
import secrets
import sys
import tempfile

sys.path.insert(0, "/opt/sluice/bridge/current")

from slurm_bridge.slurm import accounts, budgets, errors, parsing, processes
from slurm_bridge.slurm.backends import choosing

OUTPUTS, COMMANDS = {}, []
run = processes.run
LISTEN = "#!/bin/sh\ntrap 'exit 3' URG\necho listening\nwhile :; do sleep 0.1; done\n"
SLEEP = "#!/bin/sh\nsleep 600\n"
DESCRIBE = "#!/bin/sh\nenv; umask; ulimit -a\n"
# They tell one job from the next, whatever submits it.
OWN_FIELDS = r"(JobId|ArrayJobId|\w*(Submit|Eligible|Accrue)Time|LastSchedEval|AllocNode:Sid)=\S+"
OWN_VARIABLES = (
    r"(?m)^(HOSTNAME|SLURM\w*(JOB_?ID|SLUID|_TIME|TASK_PID|NODENAME|NODELIST|TOPOLOGY_ADDR))=.*$"
)
ACCOUNT, OTHER = accounts.look_up("lab1"), accounts.look_up("lab2")
BACKEND = choosing.backend(budgets.Budget(), *sys.argv[1:])
REFERENCE = choosing.backend(budgets.Budget(), "Commands")


async def recording(*argv, **options):
    result = await run(*argv, **options)
    COMMANDS.append(argv[0])
    if not {"token", "--test-only"}.intersection(argv):
        OUTPUTS[argv[-1] if argv[0] == "scontrol" else argv[0]] = [argv, result.output]
    return result


async def until(what, probe):
    for _ in range(600):
        if found := await probe():
            return found
        await asyncio.sleep(0.1)
    sys.exit(f"Gave up waiting for {what}")


async def states(prefix):
    jobs = await BACKEND.jobs()
    return {job.id: job.state for job in jobs if job.id.partition("_")[0] == prefix}


async def until_state(id_, state):
    async def probe():
        return (await states(id_.partition("_")[0])).get(id_) == state

    await until(f"{id_} to be {state}", probe)


async def until_listening(name):
    async def probe():
        return pathlib.Path(f"{name}.out").exists() and pathlib.Path(f"{name}.out").read_text()

    await until(f"{name} to listen", probe)


async def submit(name, script, options=(), backend=BACKEND, account=ACCOUNT):
    here = pathlib.Path.cwd()
    usual = {"job-name": name, "chdir": str(here), "output": f"{here}/{name}.out"}
    usual |= {"nodes": "1", "ntasks": "1"}
    return await backend.submit(account, usual | dict(options), script)


async def step(id_, *argv, node="", data=b""):
    process = await BACKEND.start_step(ACCOUNT, id_, argv, node)
    return (await process.communicate(data))[0]


async def both_views(view):
    """Slurm is still acting on the steps before, so only a difference that lasts counts."""
    for _ in range(50):
        views = [await view(each) for each in (REFERENCE, BACKEND)]
        if views[0] == views[1]:
            break
        await asyncio.sleep(0.1)
    return views


async def single_jobs():
    seen = {}
    ids = {
        "listener": await submit("listener", LISTEN, {"mem": "300M", "time": "30"}),
        "sleeper": await submit("sleeper", SLEEP),
        "later|é": await submit("later|é", SLEEP, {"begin": "2099-01-01T00:00:00"}),
    }
    namesake = await submit("sleeper", SLEEP, {"hold": ""}, account=OTHER)
    await until_state(ids["sleeper"], "RUNNING")
    await until_listening("listener")
    seen["step"] = (await step(ids["listener"], "head", "-c4", data=b"a\0b\xff")).hex()
    await BACKEND.cancel(ACCOUNT, "absent", False)
    await BACKEND.alert(ACCOUNT, "later|é")
    await BACKEND.cancel(ACCOUNT, "sleeper", True)
    await until_state(ids["sleeper"], "RUNNING")
    await BACKEND.cancel(ACCOUNT, "sleeper", False)
    await until_state(ids["sleeper"], "CANCELLED")
    await BACKEND.cancel(ACCOUNT, "sleeper", False)
    seen["namesake"] = (await states(namesake))[namesake]
    await BACKEND.cancel(OTHER, "sleeper", True)
    await until_state(namesake, "CANCELLED")
    seen["commands"] = [name for name in COMMANDS if name != "scontrol"]
    try:
        seen["huge"] = await submit("huge", SLEEP, {"mem": "900000G"})
    except errors.Refusal as error:
        seen["refusal"] = str(error)
    seen["version"], seen["memory"] = await BACKEND.version(), await BACKEND.min_job_age()
    seen["views"] = await both_views(everything)
    outputs = {**OUTPUTS, "output": [[], pathlib.Path("sleeper.out").read_text()]}
    await BACKEND.alert(ACCOUNT, "listener")
    await until_state(ids["listener"], "FAILED")
    await BACKEND.cancel(ACCOUNT, "later|é", True)
    await until_state(ids["later|é"], "CANCELLED")
    return {"ids": ids, "seen": seen, "outputs": outputs}


async def everything(backend):
    # squeue is the judge of a waiting job's reason, which pyslurm writes without spaces.
    jobs = [dataclasses.replace(j, reason=j.reason.replace("_", " ")) for j in await backend.jobs()]
    parts = (map(repr, jobs), map(str, await backend.nodes()), map(str, await backend.partitions()))
    return [sorted(part) for part in parts]


async def arrays():
    seen = {"limit": await BACKEND.max_array_size()}
    options = {"array": "0-199%2", "output": f"{pathlib.Path.cwd()}/task-%a.out"}
    array = await submit("array", LISTEN, options)

    def tasks(*indices):
        return [f"{array}_{index}" for index in indices]

    async def look():
        return {id_.replace(array, "N", 1): state for id_, state in (await states(array)).items()}

    await until_listening("task-0")
    await until_listening("task-1")
    await BACKEND.cancel(ACCOUNT, "another name", False, tasks(0, 5))
    await BACKEND.cancel(OTHER, "array", False, tasks(0, 5))
    await BACKEND.alert(ACCOUNT, "array", tasks(2, 199))
    seen["started"] = await look()
    await BACKEND.cancel(ACCOUNT, "array", True, [*tasks(0, 3, *range(4, 197, 3), 500), "999999_1"])
    seen["waiting"] = [parsing.task_ids(id_) for id_ in await look() if "[" in id_]
    await BACKEND.cancel(ACCOUNT, "array", True, tasks(*range(199)))
    await BACKEND.alert(ACCOUNT, "array", tasks(0))
    await until_listening("task-199")
    await BACKEND.alert(ACCOUNT, "array", tasks(0))
    seen["steps"] = [(await step(t, "printenv", "SLURM_JOB_ID")).decode() for t in tasks(1, 199)]
    seen["steps"] = [text.strip() == array for text in seen["steps"] if text]
    await BACKEND.cancel(ACCOUNT, "array", False, tasks(0, 199))
    await until_state(f"{array}_199", "CANCELLED")
    await until_state(f"{array}_0", "FAILED")
    seen["ended"] = await look()
    await BACKEND.cancel(ACCOUNT, "array", False)
    await until_state(f"{array}_1", "CANCELLED")
    if "slurmdbd" in (await REFERENCE.settings())["AccountingStorageType"]:

        async def recorded():
            found = await BACKEND.recorded_states(tasks(0, 1, 3))
            return all((task, "array") in found for task in tasks(0, 1, 3)) and found

        found = await until("accounting", recorded)
        seen["recorded"] = [found[task, "array"] for task in tasks(0, 1, 3)]
    return seen


async def two_nodes():
    id_ = await submit("wide", LISTEN, {"nodes": "2", "ntasks": "2", "ntasks-per-node": "1"})
    await until_listening("wide")
    (nodes,) = [job.nodes for job in await BACKEND.jobs() if job.id == id_]
    names = [await step(id_, "printenv", "SLURMD_NODENAME", node=node) for node in nodes]
    await BACKEND.cancel(ACCOUNT, "wide", False)
    await until_state(id_, "CANCELLED")
    return {"nodes": nodes, "steps": [name.decode().strip() for name in names]}


async def requests(cases):
    """What Slurm shows of each job that this back end submits itself, and of sbatch's like."""

    async def shown(options, backend):
        name = f"request-{secrets.token_hex(8)}"
        try:
            ids.append(await submit(name, SLEEP, {"hold": "", **options}, backend))
        except errors.Refusal as error:
            return f"Refused: {error}"
        text = (await run("scontrol", "show", "job", ids[-1])).output.replace(name, "request")
        return re.sub(OWN_FIELDS, "", re.sub(r"(?m)^ *SubmitLine=.*\n", "", text))

    seen, ids = [], []
    for options in cases:
        OUTPUTS.pop("sbatch", None)
        own = await shown(options, BACKEND)
        if "sbatch" in OUTPUTS:
            seen.append({"options": options, "sbatch": OUTPUTS["sbatch"][0]})
        else:
            seen.append({"options": options, "shown": [await shown(options, REFERENCE), own]})
    await run("scancel", *ids)
    return seen


async def environments(cases):
    async def described(name, options, backend):
        await until_state(await submit(name, DESCRIBE, options, backend), "COMPLETED")
        text = re.sub(OWN_VARIABLES, "", pathlib.Path(f"{name}.out").read_text())
        return sorted(text.replace(name, "described").splitlines())

    return [
        await asyncio.gather(described("job-a", case, REFERENCE), described("job-b", case, BACKEND))
        for case in cases
    ]


async def main():
    cases = json.loads(pathlib.Path(__file__).with_name("backend_cases.json").read_text())
    os.umask(0o027)
    with tempfile.TemporaryDirectory(dir="/shared") as folder:
        os.chdir(folder)
        pathlib.Path(folder).chmod(0o777)
        name = (await BACKEND.backend()).name
        result = await single_jobs()
        seen, compared = result["seen"], name != "Commands"
        seen["arrays"], seen["wide"], seen["environments"] = await asyncio.gather(
            arrays(), two_nodes(), environments(cases["environments"] if compared else [])
        )
        seen["requests"] = await requests(cases["requests"]) if compared else []
        seen["backend"] = name
        return result


processes.run = recording
print(json.dumps(asyncio.run(main()), indent=1))
