"""Applies the admin's rules for a namespace."""

import re
from collections.abc import Iterable, Mapping

from sluice.core.resources.pods import SbatchRules
from slurm_bridge.slurm.sbatch import checks, scripts, table, values
from slurm_bridge.slurm.sbatch.checks import BadOption
from vkubelet.mapping import annotations, dependencies
from vkubelet.mapping.annotations import Setting
from vkubelet.translation.inputs import Refusal

STANDARD, EVERYTHING = "standard", "*"
# The standard options that can give a job more CPUs, memory or GPUs.
_SIZING = re.compile(
    r"(mem|cpus|gpus|ntasks)(-per-.*)?|nodes|mincpus|gres|extra-node-info|(sockets|cores)-per-.*"
)


def source_of(field: str) -> str:
    return f"the admin's {field}"


def preset(options: Mapping[str, str | int], field: str) -> list[Setting]:
    """The admin's own options need no permission, but must be ones that a pod can have."""
    try:
        found = [annotations.setting(k, str(v), source_of(field)) for k, v in options.items()]
        checks.require_no_rivals(item.name for item in found if item.value is not None)
        return found
    except BadOption as error:
        message = f"The admin must correct {field} in spec.pods.sbatch: {error}"
        raise Refusal("InvalidPolicy", message) from None


def require_allowed(settings: Iterable[Setting], rules: SbatchRules, namespace: str) -> None:
    allowed = [STANDARD] if rules.allow is None else rules.allow
    for key, value, source in settings:
        name, standard = checks.component_of(key)[1], not is_guarded(key, value)
        if {name, EVERYTHING} & {*allowed} or (standard and STANDARD in allowed):
            continue
        if name in scripts.FREE:
            continue
        # Turning off what the admin has not turned on changes nothing.
        if value is None and not _is_preset(name, rules):
            continue
        choices = [entry.partition("=")[2] for entry in allowed if entry.startswith(f"{name}=")]
        if value in choices:
            continue
        remedy = f"Use {' or '.join(choices)}" if choices else "Remove it"
        asked = checks.argument(name, "false" if value is None else value)
        raise Refusal(
            "OptionNotAllowed",
            f"Namespace {namespace} may not set {asked}, as {source} does. {remedy}, or ask the "
            f"admin to add {name} to its allow list in spec.pods.sbatch.",
        )


def uncounted(settings: Iterable[Setting], rules: SbatchRules) -> list[Setting]:
    """Those that size the job, and that the admin has not allowed by name."""
    named = set(rules.allow or ())
    found = []
    for item in settings:
        component, name = checks.component_of(item.name)
        # One task on one node is what any pod has.
        usual = name in ("nodes", "ntasks") and values.ONE_NODE.fits(item.value or "")
        sizes = item.value is not None and (component or (_SIZING.fullmatch(name) and not usual))
        if sizes and named.isdisjoint((name, f"{name}={item.value}", EVERYTHING)):
            found.append(item)
    return found


def mistakes(rules: SbatchRules) -> list[str]:
    """Entries of the allow-list that allow nothing."""
    found = []
    for entry in rules.allow or []:
        try:
            name = entry.partition("=")[0]
            if name not in (STANDARD, EVERYTHING, *scripts.OWN) and checks.look_up(name).objection:
                checks.check(name, "")
        except BadOption as error:
            found.append(f"{entry} in the allow list has no effect. {error}")
    return found


def _is_preset(name: str, rules: SbatchRules) -> bool:
    presets = [rules.defaults, *rules.priority_classes.values(), *rules.flavors.values()]
    return any(name in options for options in presets)


def is_guarded(key: str, value: str | None) -> bool:
    name = checks.component_of(key)[1]
    if name == "dependency" and value and dependencies.stays_in_namespace(value):
        return False
    return table.OPTIONS[name].access is table.Access.GUARDED
