"""Small, valid objects for tests to vary."""

from sluice.core.resources.controlplane import SlurmControlPlaneSpec
from sluice.core.resources.hosts import Host
from sluice.core.resources.infrastructure import SluiceMachine


def plane_spec(**fields):
    reference = {"apiGroup": "example.org", "kind": "AnyTemplate", "name": "any"}
    template = {"spec": {"infrastructureRef": reference}}
    return SlurmControlPlaneSpec.model_validate({"machineTemplate": template, **fields})


def host(name, phase="Available", labels=None, hostname=None, annotations=None, **spec):
    facts = {"os": "", "architecture": "amd64", "cpus": 4, "memoryMiB": 8192, "python": "3.9.0"}
    return Host.model_validate(
        {
            "metadata": {
                "name": name,
                "namespace": "default",
                "generation": 1,
                "labels": labels or {},
                "annotations": annotations or {},
            },
            "spec": {"address": name, "sshKeySecretRef": {"name": "key"}, **spec},
            "status": {
                "phase": phase,
                "facts": {"hostname": hostname or name, **facts},
                "conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}],
            },
        }
    )


def machine(name="m", group=None, chosen=None, selector=None, starved_controller=False):
    labels = {"cluster.x-k8s.io/deployment-name": group} if group else {}
    spec = {"hostSelector": selector or {}, "host": chosen and {"name": chosen, "claimID": "0"}}
    body = {"metadata": {"name": name, "labels": labels}, "spec": spec}
    if starved_controller:
        labels["cluster.x-k8s.io/control-plane"] = ""
        body["status"] = {
            "conditions": [{"type": "Ready", "status": "False", "reason": "NoFreeHost"}]
        }
    return SluiceMachine.model_validate(body)


def pod(spec=None, **container):
    """A pod as the API server stores it, with its defaults filled in."""
    main = {
        "name": "main",
        "image": "busybox:1",
        "imagePullPolicy": "IfNotPresent",
        "resources": {},
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "volumeMounts": [{"name": "kube-api-access-x7k2p", "mountPath": "/var/run/secrets"}],
    }
    return {
        "metadata": {
            "name": "p",
            "namespace": "default",
            "uid": "0123-4567",
            "creationTimestamp": "2026-01-01T00:00:00Z",
        },
        "spec": {
            "containers": [main | container],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 30,
            "dnsPolicy": "ClusterFirst",
            "securityContext": {},
            "volumes": [{"name": "kube-api-access-x7k2p", "projected": {}}],
            **(spec or {}),
        },
        "status": {"phase": "Pending"},
    }
