"""A worker's process. It says when it is ready, answers one order, and ends."""

import json
import os
import pathlib
import resource
import sys
from typing import TextIO

from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError
from sluice.core.resources.kinds import Json
from slurm_bridge.runner import linux

_NICENESS = 5
# In case the server is killed, and so cannot end it.
_MAX_CPU_SECONDS = 600


def main(output: TextIO, gibibytes: str, network: str = "") -> None:
    os.nice(_NICENESS)
    resource.setrlimit(resource.RLIMIT_DATA, (int(gibibytes) << 30,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (_MAX_CPU_SECONDS,) * 2)
    if network:  # Before there is any other thread, which would stay outside.
        with pathlib.Path(network).open() as file:
            linux.join(file.fileno())
    from sluice.dashboard.simulating import comparing, predicting, tasks

    comparing.rehearse()
    print("ready", file=output, flush=True)
    if not (text := sys.stdin.read()):
        return
    order = tasks.Order.model_validate_json(text)
    answer: Json
    try:
        if isinstance(order.task, tasks.Prediction):
            answer = predicting.predict(order.task, order.credentials, order.namespace)
        else:
            answer = comparing.compare(order.task, order.credentials, order.namespace)
    except SluiceError as error:
        forbidden = isinstance(error, ApiError) and error.status == 403
        answer = {"error": str(error), "status": 403 if forbidden else 400}
    except MemoryError:
        remedy = "Try less, or use `sluice sim`."
        answer = {"error": f"The simulation needs over {gibibytes} GiB. {remedy}", "status": 400}
    print(json.dumps(answer, allow_nan=False), file=output, flush=True)


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    try:
        main(answers, *sys.argv[1:])
    except BrokenPipeError:
        os._exit(0)
    os._exit(0)  # Unloading the compiler takes longer than most simulations.
