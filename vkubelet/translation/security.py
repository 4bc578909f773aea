"""What a securityContext asks for: a user, capabilities, sysctls, and the modes of files."""

from collections.abc import Iterator

from sluice.core.resources.kinds import Json
from slurm_bridge.runner import shapes
from slurm_bridge.runner.users import identities

# Each holds within the container, or is asked for by programs that work without it.
_HARMLESS = identities.USUAL_CAPABILITIES | {
    *("DAC_READ_SEARCH", "IPC_LOCK", "IPC_OWNER", "LEASE", "NET_BROADCAST", "SYS_ADMIN"),
    *("SYS_NICE", "SYS_PTRACE", "SYS_RESOURCE", "SYS_TTY_CONFIG", "AUDIT_READ", "AUDIT_CONTROL"),
}
_SAFE_SYSCTLS = {
    "kernel.shm_rmid_forced",
    *("net.ipv4.ip_local_port_range", "net.ipv4.ip_local_reserved_ports", "net.ipv4.tcp_rmem"),
    *("net.ipv4.ip_unprivileged_port_start", "net.ipv4.ping_group_range", "net.ipv4.tcp_wmem"),
    *("net.ipv4.tcp_keepalive_time", "net.ipv4.tcp_keepalive_intvl", "net.ipv4.tcp_syncookies"),
    *("net.ipv4.tcp_keepalive_probes", "net.ipv4.tcp_fin_timeout"),
}


def of_container(pod: Json, container: Json) -> shapes.Security:
    context = _context(pod, container)
    added, dropped = (set(_capabilities(context, side)) for side in ("add", "drop"))
    kept = (set() if "ALL" in dropped else identities.USUAL_CAPABILITIES) | added
    shared = [context["fsGroup"]] if "fsGroup" in context else []
    return {
        "user": context.get("runAsUser"),
        "group": context.get("runAsGroup"),
        "groups": [*shared, *context.get("supplementalGroups", ())],
        "imageGroups": context.get("supplementalGroupsPolicy") != "Strict",
        "nonRoot": context.get("runAsNonRoot", False),
        "capabilities": sorted((kept & _HARMLESS) - dropped),
    }


def sysctls(spec: Json) -> dict[str, str]:
    asked = spec.get("securityContext", {}).get("sysctls", ())
    return {item["name"].replace("/", "."): item["value"] for item in asked}


def host_privileges(owner: Json) -> Iterator[str]:
    """Of a pod's spec, or of a container. A runtime passes over a capability that is none."""
    for name in _capabilities(owner.get("securityContext", {}), "add"):
        if name in ("ALL", *identities.CAPABILITIES) and name not in _HARMLESS:
            yield f"capabilities.add[{name}]"
    yield from (f"sysctls[{name}]" for name in sysctls(owner) if name not in _SAFE_SYSCTLS)


def has_volume_group(pod: Json) -> bool:
    return "fsGroup" in pod["spec"].get("securityContext", {})


def has_one_user(pod: Json) -> bool:
    everyone = (*pod["spec"]["containers"], *pod["spec"].get("initContainers", ()))
    users = {_context(pod, container).get("runAsUser") for container in everyone}
    return len(users) == 1 and None not in users


def _context(pod: Json, container: Json) -> Json:
    return {**pod["spec"].get("securityContext", {}), **container.get("securityContext", {})}


def _capabilities(context: Json, side: str) -> list[str]:
    return [x.upper().removeprefix("CAP_") for x in context.get("capabilities", {}).get(side, ())]
