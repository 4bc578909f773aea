"""Answers the manager's requests on a host."""

from __future__ import annotations

import pathlib

from profiler import links, surveys
from profiler.machines import Machine
from profiler.probes import work
from profiler.values import Json


def answer(request: Json, folder: pathlib.Path) -> Json:
    """`folder` has the files that the manager has brought."""
    try:
        return _handle(request, folder)
    except OSError as error:
        return {"error": error.strerror or str(error)}


def _handle(request: Json, folder: pathlib.Path) -> Json:
    if request["action"] == "survey":
        blas = [str(folder / name) for name in request["blas"]]
        mode, wanted = request["benchmark"], request["packages"]
        return {"survey": surveys.take(Machine(), benchmark=mode, blas=blas, list_packages=wanted)}
    where = request["address"], links.PORT, bytes.fromhex(request["token"])
    if request["action"] == "listen":
        links.Listener(*where, _is_busy)
        return {}
    return links.measure(*where, bulk=not _is_busy())


def _is_busy() -> bool:
    return bool(work.owner(Machine()))
