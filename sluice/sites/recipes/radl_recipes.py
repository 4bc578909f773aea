"""What a RADL recipe means, with EC3's features."""

import re

from sluice.sites.recipes import model, radl_syntax
from sluice.sites.recipes.model import BadRecipe, Notes, Recipe, System
from sluice.sites.recipes.radl_syntax import Feature, Sentence

_INHERIT = "ec3_inherit_from"
_OTHER_SENTENCES = {
    "configure": "Ansible is not run. Use preCommands, or the Site's packages.",
    "contextualize": "Ansible is not run.",
    "ansible": "Ansible is not run.",
    "include": "no other file is read. Join the files with cat.",
}
# As EC3's templates are named.
_SCHEDULERS = re.compile(
    "(?<![a-z])(slurm|torque|maui|sge|htcondor|nomad|mesos|kubernetes|swarm|hadoop|spark)(?![a-z])"
)
_HINTS = {
    "credentials": "Sluice logs in with the key in a Secret.",
    "applications": "name packages in the Site's machines.packages.",
    "outports": "open ports in the Site's security groups.",
    "ec3_destroy_": "idle machines go after the Balancer's giveBackSeconds.",
    "spot": "machines are ordered on demand, at the full price.",
}


class _Features:
    """Remembers which were asked for, so that the rest can be listed."""

    def __init__(self, features: dict[str, Feature], used: set[tuple[int, str]]) -> None:
        self._features = features
        self._used = used

    def take(self, key: str) -> tuple[Feature, str] | None:
        if (feature := self._features.get(key)) is None:
            return None
        self._used.add((feature.line, key))
        return feature, f"line {feature.line}: {key}"

    def says(self, key: str, word: str) -> bool:
        return key in self._features and str(self._features[key].value).lower() == word

    def text(self, key: str) -> str | None:
        if (found := self.take(key)) is None:
            return None
        if not isinstance(found[0].value, str):
            raise BadRecipe(found[1], "give text in 'single quotes'.")
        return found[0].value.strip() or None

    def word(self, key: str) -> str | None:
        return (self.text(key) or "").lower() or None

    def flag(self, key: str) -> bool:
        word = self.word(key)
        if word not in (None, "yes", "true", "no", "false"):
            raise BadRecipe(f"line {self._features[key].line}: {key}", "give 'yes' or 'no'.")
        return word in ("yes", "true")

    def number(self, key: str, low: int, high: int) -> int | None:
        if (found := self.take(key)) is None:
            return None
        feature, where = found
        value = model.whole(None if feature.unit else feature.value, where, low, high)
        return model.whole(value + {">": 1, "<": -1}.get(feature.operator, 0), where, low, high)

    def size(self, key: str) -> tuple[float, str] | None:
        """G is 10^9 and Gi is 2^30, as for the Infrastructure Manager."""
        if (found := self.take(key)) is None:
            return None
        feature, where = found
        unit = re.fullmatch("(?:([kmgt])(i?))?b?", feature.unit)
        if not unit or not isinstance(feature.value, int | float):
            raise BadRecipe(where, "give a number and a unit, such as 4G or 512Mi.")
        power = " kmgt".index(unit[1] or " ")
        return feature.value * (1024 if unit[2] else 1000) ** power, where


def read(text: str) -> Recipe:
    sentences, notes = radl_syntax.parse(text), Notes()
    used: set[tuple[int, str]] = set()
    systems, networks = (_merged(sentences, kind, used) for kind in ("system", "network"))
    found = {name: _system(name, *parts, networks) for name, parts in systems.items()}
    for sentence in sentences:
        if sentence.keyword == "deploy":
            _deploy(sentence, found, notes)
    for system in found.values():
        if system.fallback and system.fallback not in found:
            raise BadRecipe(system.where, "its ec3_if_fail names no system of this file.")
    scheduler = systems["front"][1].word("queue_system") if "front" in systems else None
    scheduler = scheduler or _implied_scheduler(sentences)
    for sentence in sentences:
        title = f"{sentence.keyword} {sentence.name[:60]}".strip()
        if hint := _OTHER_SENTENCES.get(sentence.keyword):
            notes.left_out(f"line {sentence.line}", f"{title}: {hint}")
        for key, feature in sentence.features.items():
            if (feature.line, key) not in used:
                hint = next((f": {text}" for part, text in _HINTS.items() if part in key), "")
                notes.left_out(f"line {feature.line}", f"{key[:80]} of {title}{hint}")
    return Recipe(list(found.values()), scheduler, notes)


def _implied_scheduler(sentences: list[Sentence]) -> str | None:
    """By the templates that the recipe is made of or asks for."""
    names = [name for sentence in sentences for name in sentence.templates]
    names += [s.name for s in sentences if s.keyword in ("description", "include")]
    names += [str(f.value) for s in sentences if (f := s.features.get("ec3_templates"))]
    found = _SCHEDULERS.findall(" ".join(names).lower())
    return "slurm" if "slurm" in found else next(iter(found), None)


def _merged(
    sentences: list[Sentence], keyword: str, used: set[tuple[int, str]]
) -> dict[str, tuple[int, _Features]]:
    """As in EC3, a later block of one name adds to the earlier, and wins."""
    own: dict[str, dict[str, Feature]] = {}
    lines: dict[str, int] = {}
    for sentence in sentences:
        if sentence.keyword == keyword:
            own.setdefault(sentence.name, {}).update(sentence.features)
            lines.setdefault(sentence.name, sentence.line)
            if len(own) > model.MAX_SYSTEMS:
                message = f"a recipe may have {model.MAX_SYSTEMS} {keyword}s. Split it."
                raise BadRecipe(f"line {sentence.line}", message)
    merged = {}
    for name, line in lines.items():
        lineage = [name]
        while parent := _Features(own[lineage[-1]], used).word(_INHERIT):
            if parent not in own or parent in lineage:
                message = f"{_INHERIT} must name another {keyword} of this file, with no circle."
                raise BadRecipe(f"line {lines[lineage[-1]]}", message)
            lineage.append(parent)
        features = {key: it for each in reversed(lineage) for key, it in own[each].items()}
        merged[name] = line, _Features(features, used)
    return merged


def _system(
    name: str, line: int, features: _Features, networks: dict[str, tuple[int, _Features]]
) -> System:
    system = System(name, f"line {line}: system {name[:60]}", front=name == "front")
    most = features.number("ec3_max_instances", -model.MAX_MACHINES, model.MAX_MACHINES)
    system.most = None if most is None or most < 0 else most
    typed, apart = features.word("ec3_node_type") == "wn", features.flag("ec3_additional_vm")
    system.worker = (name == "wn" or typed or most is not None) and not (system.front or apart)
    system.cpus = features.number("cpu.count", 1, 4096)
    system.gpus = features.number("gpu.count", 0, 64)
    if size := features.size("memory.size"):
        system.memory_mib = model.memory_mib(*size)
    if size := features.size("disk.0.size"):
        system.disk_gib = model.disk_gib(*size)
    # With spot, the price is a bid, and far below what a machine on demand costs.
    if not features.says("spot", "yes") and (price := features.take("price")):
        if not isinstance(price[0].value, int | float) or not 0 <= price[0].value <= 1e6:
            raise BadRecipe(price[1], "give a number from 0 to 1000000.")
        system.price = price[0].value
    system.size = features.text("instance_type")
    system.image_url = features.text("disk.0.image.url")
    system.zone = features.text("availability_zone")
    system.fallback = features.word("ec3_if_fail")
    system.reuse = features.flag("ec3_reuse_nodes")
    system.golden = features.flag("ec3_golden_images")
    queues = features.text("ec3_node_queues_list") or ""
    system.queues = [queue.strip() for queue in queues.split(",") if queue.strip()]
    for index in range(8):
        network = networks.get(features.word(f"net_interface.{index}.connection") or "")
        if network:
            system.public |= network[1].flag("outbound")
            system.network = system.network or network[1].text("provider_id")
    return system


def _deploy(sentence: Sentence, systems: dict[str, System], notes: Notes) -> None:
    where = f"line {sentence.line}"
    if sentence.name not in systems:
        raise BadRecipe(
            where, "this deploys a system that the file lacks. Join the files with cat."
        )
    system = systems[sentence.name]
    count = system.count + model.whole(sentence.count, where, 0, model.MAX_MACHINES)
    system.count = model.whole(count, where, 0, model.MAX_MACHINES)
    if sentence.cloud:
        notes.left_out(where, "the cloud's ID: the image's URL decides the Site.")
