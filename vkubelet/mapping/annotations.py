"""Reads what a pod's annotations ask of sbatch."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import NamedTuple

from sluice.core import names
from slurm_bridge.slurm.sbatch import checks, scripts, table
from slurm_bridge.slurm.sbatch.checks import BadOption
from vkubelet.mapping import other_bridges
from vkubelet.translation.inputs import Refusal

_SWITCHES = {"true": "", "false": None}


class Setting(NamedTuple):
    name: str
    # None turns off an option that a weaker source has set.
    value: str | None
    source: str


@dataclasses.dataclass
class Annotated:
    flavor: str = ""
    interlink: list[Setting] = dataclasses.field(default_factory=list)
    slinky: list[Setting] = dataclasses.field(default_factory=list)
    own: list[Setting] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)


def setting(name: str, text: str, source: str) -> Setting:
    value = text.strip()
    if checks.check(name, value).argument is table.Argument.REQUIRED:
        return Setting(name, value, source)
    return Setting(name, _SWITCHES.get(value.lower(), value), source)


def read(annotations: Mapping[str, str], *, of_script: bool = False) -> Annotated:
    annotated = Annotated()
    for key, text in annotations.items():
        prefix, slash, suffix = key.lower().partition("/")
        try:
            if of_script and prefix + slash == names.SBATCH_PREFIX:
                annotated.own.append(_of_script(suffix, text, key))
            else:
                _read_one(annotated, prefix + slash, suffix, text.strip())
        except BadOption as error:
            raise Refusal("InvalidOption", f"Annotation {key}: {error}") from None
    return annotated


def _of_script(key: str, text: str, source: str) -> Setting:
    switch = checks.look_up(checks.component_of(key)[1]).argument is not table.Argument.REQUIRED
    value = _SWITCHES.get(text.strip().lower(), text) if switch else text
    scripts.check(key, value or "")
    return Setting(key, value, source)


def _read_one(annotated: Annotated, prefix: str, suffix: str, text: str) -> None:
    key = prefix + suffix
    if prefix == names.SBATCH_PREFIX:
        _require_known(prefix, suffix, table.OPTIONS)
        annotated.own.append(setting(suffix, text, key))
    elif prefix == names.INTERLINK_PREFIX:
        _read_interlink(annotated, suffix, text)
    # The old prefix is also that of annotations which Slinky writes.
    elif prefix == names.SLINKY_PREFIX or (
        prefix == names.OLD_SLINKY_PREFIX and suffix in other_bridges.SLINKY_OPTIONS
    ):
        _require_known(prefix, suffix, other_bridges.SLINKY_OPTIONS)
        _adopt(annotated, annotated.slinky, *other_bridges.from_slinky(suffix, text), key)


def _read_interlink(annotated: Annotated, suffix: str, text: str) -> None:
    key = names.INTERLINK_PREFIX + suffix
    ignored, refused = other_bridges.INTERLINK_IGNORED, other_bridges.INTERLINK_REFUSED
    known = [*other_bridges.INTERLINK_READ, *ignored, *refused]
    _require_known(names.INTERLINK_PREFIX, suffix, known)
    if suffix in refused:
        raise BadOption(f"Sluice does not support it: {refused[suffix]}.")
    if suffix in ignored:
        annotated.warnings.append(f"Annotation {key} is ignored: {ignored[suffix]}.")
    elif suffix == "flavor":
        annotated.flavor = text
    else:
        for name, value in other_bridges.from_flags(text):
            _adopt(annotated, annotated.interlink, name, value, key)


def _adopt(annotated: Annotated, settings: list[Setting], name: str, value: str, key: str) -> None:
    if other_bridges.is_needless(name):
        objection = table.OPTIONS[name].objection
        annotated.warnings.append(f"--{name} of annotation {key} is ignored: {objection}.")
    else:
        settings.append(setting(name, value, key))


def _require_known(prefix: str, suffix: str, known: Collection[str]) -> None:
    if suffix not in known:
        guess = prefix + checks.nearest(suffix, known)
        raise BadOption(f"There is no such annotation. Did you mean {guess}?")
