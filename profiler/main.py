"""The profiler as one file, for a timer or a DaemonSet. `sluice profile --pack` writes it."""

from __future__ import annotations

import argparse
import json
import logging
import math
import pathlib
import signal
import sys
import time

from profiler import local, nodes
from profiler.machines import Machine

_RETRY_SECONDS = 10
log = logging.getLogger(__name__)


def _amount(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError("give a number that is not negative")
    return float(text)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Profile this machine.")
    add, path = parser.add_argument, pathlib.Path
    keeper = parser.add_mutually_exclusive_group().add_argument
    keeper("--state", type=path, help="keep the profile in this file, and print nothing")
    keeper("--node", help="keep it on this Node, as labels and annotations")
    add("--nfd-dir", type=path, help="Node Feature Discovery's features.d")
    add("--host-root", type=path, default=path("/"), help="where a pod has the machine's files")
    add("--every", type=_amount, help="seconds between rounds; by default there is one round")
    add("--benchmark-seconds", type=_amount, default=1800, help="seconds between benchmarks")
    add("--price", type=_amount, help="the true price, in USD an hour")
    add("--cve-feed", type=path, help="a folder with a mirror of Debian's feed")
    return parser.parse_args()


def _round(options: argparse.Namespace) -> None:
    machine = Machine(options.host_root)
    settings = local.Settings(
        machine, "idle", options.benchmark_seconds, options.price, options.cve_feed
    )
    if options.node:
        profile = nodes.refresh(options.node, settings)
    elif options.state:
        profile = local.profile(settings, local.load(options.state))
        local.save(options.state, profile)
    else:
        profile = local.profile(settings, None)
        print(json.dumps(profile, indent=1))
    if options.nfd_dir:
        local.write_features(options.nfd_dir, profile)


def main() -> None:
    options = _arguments()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # A container's first process has no default handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    while True:
        pause = options.every
        try:
            _round(options)
        except (OSError, ValueError) as error:
            if not options.every:
                sys.exit(f"profiler: {error}.")
            log.error("%s", error)
            pause = min(pause, _RETRY_SECONDS)
        if not pause:
            return
        time.sleep(pause)
