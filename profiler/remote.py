"""Answers the manager's requests on a host, one line of JSON each, until it hangs up."""

from __future__ import annotations

import json
import os
import sys

from profiler import links, loader, surveys
from profiler.machines import Machine
from profiler.probes import work
from profiler.values import Json


def serve() -> None:
    for line in sys.stdin.buffer:
        try:
            reply = _handle(json.loads(line))
        except OSError as error:
            reply = {"error": error.strerror or str(error)}
        print(loader.MARK + json.dumps(reply), flush=True)
    # A probe's thread may still hang on a device.
    os._exit(0)


def _handle(request: Json) -> Json:
    if request["action"] == "survey":
        blas = [str(loader.FOLDER / name) for name in request["blas"]]
        mode, wanted = request["benchmark"], request["packages"]
        return {"survey": surveys.take(Machine(), benchmark=mode, blas=blas, list_packages=wanted)}
    where = request["address"], links.PORT, bytes.fromhex(request["token"])
    if request["action"] == "listen":
        links.Listener(*where, _is_busy)
        return {}
    return links.measure(*where, bulk=not _is_busy())


def _is_busy() -> bool:
    return bool(work.owner(Machine()))
