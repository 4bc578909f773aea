"""From a file's bytes to manifests and notes."""

import hashlib
import re
from collections.abc import Iterable, Mapping

from capi_provider.hosts import ordering
from sluice.core import extras
from sluice.core.errors import SluiceError
from sluice.core.resources.kinds import Json
from sluice.core.resources.meshes import WireGuard
from sluice.sites.recipes import model
from sluice.sites.recipes.model import BadRecipe, Note, Recipe, System
from slurm_bridge import texts

extras.require("import", "radl", "toscaparser", "libcloud")

from sluice.sites.recipes import clusters, places, radl_recipes, tosca_recipes

# For workers without a limit. A Balancer needs one, and each machine costs money.
DEFAULT_MOST = 10

_NAME_LENGTH = 24


def convert(
    data: bytes, name: str, inputs: Mapping[str, str], image: str | None = None
) -> tuple[list[Json], list[Note]]:
    """`name` begins every object's name. `image` is for the systems without a usable one."""
    if image is not None and not places.locate(image)[0].cloud:
        raise SluiceError("give --image as aws://REGION/AMI or ost://HOST/IMAGE.")
    recipe = _read(_text(data), {key.lower(): value for key, value in inputs.items()})
    for system in recipe.systems:
        if image and not places.locate(system.image_url)[0].cloud:
            system.image_url = image
    manifests = _manifests(recipe, _labels([name])[0])
    return manifests, sorted(dict.fromkeys(recipe.notes), key=lambda note: note.kind == "check")


def _text(data: bytes) -> str:
    if len(data) > model.MAX_BYTES:
        raise SluiceError(f"it is over {model.MAX_BYTES >> 10} KiB. Remove its scripts and files.")
    if data.startswith(b"PK\x03\x04"):
        raise SluiceError("it is an archive. Unpack it, and give its main template.")
    # What is taken over is ASCII, so another encoding in a comment does no harm.
    text = texts.decode(data)
    return re.sub("\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")


def _read(text: str, inputs: Mapping[str, str]) -> Recipe:
    # A RADL recipe's Ansible is YAML too.
    head = re.split("(?i)@begin", text, maxsplit=1)[0]
    if re.search(r"""(?im)^[ \t{"']*(tosca_definitions_version|topology_template)\W""", head):
        return tosca_recipes.read(text, inputs)
    if inputs:
        raise SluiceError("--input is for TOSCA, and this has no tosca_definitions_version.")
    return radl_recipes.read(text)


def _manifests(recipe: Recipe, name: str) -> list[Json]:
    systems, front = _wanted(recipe)
    names = [system.name for system in systems]
    flavors = dict(zip(names, _labels(names), strict=True))
    homes = {system.name: places.locate(system.image_url)[0] for system in systems}
    distinct = list(dict.fromkeys(homes.values()))
    titles = _labels(place.address.partition(":")[0] for place in distinct)
    planner, sites = places.Planner(name, recipe.notes), {}
    for place, title in zip(distinct, titles, strict=True):
        own = {flavors[it.name]: it for it in systems if homes[it.name] == place}
        sites[place] = planner.site(f"{name}-{title}", place, own)
    for site in sites.values() if front and len(sites) > 1 else ():
        site.spec.wireguard = WireGuard()
    members = [clusters.Member(flavors[it.name], it, sites[homes[it.name]]) for it in systems]
    found = [clusters.manifest(it.KIND, it.key.name, it.spec.to_json()) for it in sites.values()]
    for member in members:
        if member.flavor and not (front and member.system.worker):
            for index in range(member.system.count):
                # The same each time, so that applying again makes no second machine.
                seed = f"{name}/{member.name}/{index}".encode()
                instance_id = hashlib.sha256(seed).hexdigest()[:12]
                host = ordering.new_host(member.site, member.flavor, instance_id)
                del host["metadata"]["namespace"]
                found.append(host)
    if front:
        [head] = [member for member in members if member.system is front]
        workers = [member for member in members if member.system.worker]
        found += clusters.slurm(name, head, workers, recipe.notes)
    return found


def _wanted(recipe: Recipe) -> tuple[list[System], System | None]:
    """Settle each system's role and limit. With a front end, they make a Slurm cluster."""
    notes, by_name = recipe.notes, {system.name: system for system in recipe.systems}
    for _ in recipe.systems:
        for system in recipe.systems:
            if system.worker and (after := by_name.get(system.fallback or "")):
                after.worker = not after.front
    fronts = [system for system in recipe.systems if system.front]
    front = fronts[0] if fronts and any(system.worker for system in recipe.systems) else None
    if recipe.scheduler not in (None, "slurm"):
        other = f"its scheduler is not Slurm but {recipe.scheduler[:60]!r}"
        notes.left_out("the file", f"{other}, so only machines are made.")
        front = None
    wanted = []
    for system in recipe.systems:
        if system.most is not None and system.count > system.most:
            raise BadRecipe(system.where, "it starts with more machines than its limit allows.")
        if system.fallback and not (front and system.worker and by_name[system.fallback].worker):
            notes.left_out(system.where, "ec3_if_fail, which holds only among a cluster's workers.")
        if system.front:
            system.count = max(system.count, 1)
        if not system.worker:
            system.most = system.count
        elif system.most is None:
            system.most = max(system.count, DEFAULT_MOST)
            notes.check(system.where, f"it has no limit, so it got one of {system.most} machines.")
        if system.worker or system.count:
            wanted.append(system)
        else:
            notes.left_out(system.where, "it is neither deployed nor a kind of worker.")
        if system.worker and not front:
            notes.check(system.where, "it does not grow or shrink, as no Slurm cluster is made.")
    if not wanted:
        remedy = "Give RADL with a system that is deployed, or TOSCA with a Compute node."
        raise SluiceError(f"it describes no machine. {remedy}")
    if sum(system.count for system in wanted) > model.MAX_MACHINES:
        raise SluiceError(f"it starts with more than {model.MAX_MACHINES} machines. Split it.")
    return wanted, front


def _labels(texts: Iterable[str]) -> list[str]:
    """A different DNS label for each text."""
    found: list[str] = []
    for text in texts:
        plain = re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")
        stem = (plain if plain[:1].isalpha() else f"x-{plain}")[:_NAME_LENGTH].rstrip("-")
        label, number = stem, 1
        while label in found:
            label = f"{stem}-{(number := number + 1)}"
        found.append(label)
    return found
