"""Takes the bridge's Slurm back end through all that pods need of it, on the controller.

It prints what the back end made of each step, and the output of the commands that it parsed.
"""

import asyncio
import contextlib
import json
import sys

sys.path.insert(0, "/opt/sluice/bridge/current")

from slurm_bridge.server import accounts, budgets, errors, processes, slurm

OUTPUTS = {}
run = processes.run
LISTEN = "#!/bin/sh\ntrap 'exit 3' URG\necho > /shared/listening\nwhile :; do sleep 0.1; done\n"
SLEEP = "#!/bin/sh\nsleep 600\n"


async def recording(*argv, **options):
    result = await run(*argv, **options)
    OUTPUTS[argv[-1] if argv[0] == "scontrol" else argv[0]] = [argv, result.output]
    return result


async def main():
    backend, account, seen = slurm.Slurm(budgets.Budget()), accounts.look_up("lab1"), {}

    async def until(name, state):
        for _ in range(600):
            for job in await backend.jobs():
                if (job.id, job.state) == (ids[name], state):
                    return job
            await asyncio.sleep(0.1)
        sys.exit(f"{name} is not {state}")

    async def submit(name, script, **options):
        usual = {"job-name": name, "chdir": "/shared", "output": f"/shared/{name}.out"}
        return await backend.submit(account, usual | options, script)

    await run("rm", "-f", "/shared/listening")
    ids = {
        "listener": await submit("listener", LISTEN, mem="300M", time="30"),
        "sleeper": await submit("sleeper", SLEEP),
        "later|é": await submit("later|é", SLEEP, begin="2099-01-01T00:00:00"),
    }
    await until("sleeper", "RUNNING")
    await run("sh", "-c", "until [ -e /shared/listening ]; do sleep 0.1; done")
    step = await backend.start_step(account, ids["listener"], ["head", "-c4"])
    seen["step"] = (await step.communicate(b"a\0b\xff"))[0].hex()
    await backend.cancel(account, "sleeper", True)
    await until("sleeper", "RUNNING")
    await backend.cancel(account, "sleeper", False)
    await until("sleeper", "CANCELLED")
    with contextlib.suppress(errors.Refusal):
        seen["huge"] = await submit("huge", SLEEP, mem="900T")
    seen["version"], seen["memory"] = await backend.version(), await backend.min_job_age()
    await backend.nodes()
    await backend.partitions()
    await until("listener", "RUNNING")
    outputs = {**OUTPUTS, "output": [[], (await run("cat", "/shared/sleeper.out")).output]}
    await backend.alert(account, "listener")
    await until("listener", "FAILED")
    await backend.cancel(account, "later|é", True)
    await until("later|é", "CANCELLED")
    await backend.cancel(account, "absent", False)
    print(json.dumps({"ids": ids, "seen": seen, "outputs": outputs}, indent=1))


processes.run = recording
asyncio.run(main())
