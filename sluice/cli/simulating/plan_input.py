"""Reads what `sluice plan` is given: its times, and a saved or a live pool."""

import os
import pathlib
from collections.abc import Sequence
from typing import NamedTuple

from balancer import saving
from balancer.live.observing import Observation
from balancer.model import Snapshot
from balancer.simulating import looking, manifests, planning
from simulator.inputs import values
from sluice.cli import options
from sluice.cli.simulating import balancing
from sluice.core.errors import SluiceError
from sluice.core.resources.pods import PodPolicy


class Pool(NamedTuple):
    seen: Observation | Snapshot
    rules: balancing.RuleText | None = None
    acting: bool = True
    pod_policy: PodPolicy | None = None
    notes: Sequence[str] = ()


def time(flag: str, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        seconds = values.seconds(text.strip())
    except ValueError:
        seconds = 0
    if not 1 <= seconds <= planning.LONGEST_HORIZON:
        raise SluiceError(f"{flag} takes a time from 1s to 31d, such as 90m or 12h, not {text!r}.")
    return seconds


def _is_file(balancer: str) -> bool:
    named = "/" in balancer or balancer.lower().endswith((".yaml", ".yml", ".json"))
    return named or balancer == "-" or os.path.isfile(balancer)  # noqa: PTH113


def saved(file: pathlib.Path, balancer: str | None, rule_file: pathlib.Path | None) -> Pool:
    snapshot = saving.read(file)
    if not balancer:
        note = "A snapshot has no rules. Pass --balancer or --rules."
        return Pool(snapshot, notes=() if rule_file else (note,))
    manifest, rules = balancing.balancer_in(pathlib.Path(balancer))
    return Pool(manifests.imposed(manifest.spec, snapshot), rules)


def live(balancer: str | None, namespace: str, kubeconfig: pathlib.Path | None) -> Pool:
    manifest, rules = None, None
    if balancer and _is_file(balancer):
        manifest, rules = balancing.balancer_in(pathlib.Path(balancer))
    wanted = manifest.spec if manifest else balancer
    look = options.with_api(
        kubeconfig, lambda api: looking.look(api, namespace, wanted), reach_hosts=True
    )
    if look.spec.rules and not rules:
        rules = balancing.RuleText("The Balancer's rules", look.spec.rules)
    acting = look.acting or manifest is not None
    return Pool(look.observation, rules, acting, look.pod_policy, look.notes)
