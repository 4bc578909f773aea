"""kubectl, as the lab's administrator."""

import json
import pathlib
from collections.abc import Iterable

from sluice.core.kube import kubeconfigs
from sluice.core.resources.kinds import Json, Kind
from sluice.lab import certificates, commands, layout

PROGRAM = layout.STATE / "bin/kubectl"


def command(*words: commands.Word) -> list[str]:
    options = [f"--kubeconfig={layout.KUBECONFIG}", f"--cache-dir={layout.STATE}/kubectl-cache"]
    return [str(PROGRAM), *options, *map(str, words)]


def run(*words: commands.Word, stdin: str | None = None, timeout: float = 300) -> str:
    return commands.run(*command(*words), stdin=stdin, timeout=timeout)


def manifest(kind: Kind, name: str, **fields: object) -> Json:
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name}, **fields}


def apply(objects: Iterable[Json]) -> None:
    document = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)})
    run("apply", "--server-side", "--force-conflicts", "--filename=-", stdin=document)


def get(*words: str) -> Json:
    found: Json = json.loads(run("get", *words, "--output=json"))
    return found


def account_kubeconfig(namespace: str, account: str) -> pathlib.Path:
    """Write a kubeconfig for a service account, so that a process runs under its shipped RBAC."""
    token = run("create", "token", account, f"--namespace={namespace}", "--duration=8760h").strip()
    path = layout.PKI / f"{account}.kubeconfig"
    path.write_text(kubeconfigs.render(account, layout.SERVER, certificates.CA.read_text(), token))
    return path
