"""A container's variables, from every source, in the order in which they override each other."""

import base64

from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Kind
from slurm_bridge.runner import shapes
from vkubelet.translation import downward
from vkubelet.translation.inputs import Inputs, Missing

_KINDS = {"configMap": kinds.CONFIG_MAP, "secret": kinds.SECRET}


async def of_container(
    pod: Json, container: Json, inputs: Inputs
) -> list[tuple[str, shapes.Value]]:
    found: list[tuple[str, shapes.Value]] = []
    for source in container.get("envFrom", []):
        for field, kind in _KINDS.items():
            if reference := source.get(f"{field}Ref"):
                data = await _data(inputs, kind, reference)
                found += [(source.get("prefix", "") + k, {"text": v}) for k, v in data.items()]
    for variable in container.get("env", []):
        source = variable.get("valueFrom")
        if not source:
            found.append((variable["name"], {"template": variable.get("value", "")}))
        elif value := await _value(pod, container["name"], source, inputs):
            found.append((variable["name"], value))
    return found


async def of_services(pod: Json, inputs: Inputs) -> dict[str, str]:
    found = {}
    # For a pod that is not part of the cluster's network, to which the Service leads nowhere.
    if endpoint := await inputs.api_server():
        links = _links("kubernetes", endpoint[0], [{"name": "https", "port": endpoint[1]}])
        found = {name.replace(f"_{endpoint[1]}_", "_443_"): text for name, text in links.items()}
    for service in await inputs.services() if pod["spec"].get("enableServiceLinks", True) else []:
        name, spec = service["metadata"]["name"], service["spec"]
        if spec.get("clusterIP", "None") not in ("", "None") and name != "kubernetes":
            found |= of_service(service)
    return found


def of_service(service: Json) -> dict[str, str]:
    spec = service["spec"]
    return _links(service["metadata"]["name"], spec["clusterIP"], spec["ports"])


async def _value(pod: Json, container: str, source: Json, inputs: Inputs) -> shapes.Value | None:
    for field, kind in _KINDS.items():
        if reference := source.get(f"{field}KeyRef"):
            data, key = await _data(inputs, kind, reference), reference["key"]
            if key not in data and not reference.get("optional"):
                where = f"{kind.name} {pod['metadata']['namespace']}/{reference['name']}"
                raise Missing(f"couldn't find key {key} in {where}")
            return {"text": data[key]} if key in data else None
    return downward.value(pod, source, container)


async def _data(inputs: Inputs, kind: Kind, reference: Json) -> dict[str, str]:
    body = await inputs.find(kind, reference.get("name", ""))
    if body is None and not reference.get("optional"):
        raise Missing(f'{kind.name.lower()} "{reference.get("name", "")}" not found')
    data: dict[str, str] = (body or {}).get("data", {})
    if kind == kinds.SECRET:
        return {k: base64.b64decode(v).decode(errors="surrogateescape") for k, v in data.items()}
    return data


def _links(service: str, address: str, ports: list[Json]) -> dict[str, str]:
    """Kubernetes' own variables, and those that Docker's links had."""
    host = f"[{address}]" if ":" in address else address
    found = {"SERVICE_HOST": address, "SERVICE_PORT": str(ports[0]["port"])}
    for port in ports:
        number, protocol = str(port["port"]), port.get("protocol", "TCP")
        url, prefix = f"{protocol.lower()}://{host}:{number}", f"PORT_{number}_{protocol}"
        found.setdefault("PORT", url)
        found |= {f"SERVICE_PORT_{port['name']}": number} if port.get("name") else {}
        found |= {prefix: url, f"{prefix}_PROTO": protocol.lower()}
        found |= {f"{prefix}_PORT": number, f"{prefix}_ADDR": address}
    return {f"{service}_{key}".upper().replace("-", "_"): text for key, text in found.items()}
