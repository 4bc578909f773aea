"""A team's namespace, which is labelled for Slurm."""

from sluice.core import shipped
from tests.e2e import harness as h

NAMESPACE = "programs"
HERE = f"--namespace={NAMESPACE}"


def run(*words, **options):
    return h.run(HERE, *words, **options).strip()


def apply(example):
    run("apply", "--filename", shipped.EXAMPLES / "programs" / example)


def pod(name):
    return h.get("pod", name, HERE)


def pods(selector):
    return h.items("pods", HERE, f"--selector={selector}")


def until_ready(selector, count=1, timeout=90):
    def probe():
        found = pods(selector)
        for body in found:
            assert not any(item["restartCount"] for item in body["status"]["containerStatuses"])
        ready = [body for body in found if h.condition(body, "Ready")["status"] == "True"]
        return len(ready) == count and ready

    return h.until(f"{count} ready pods with {selector}", probe, timeout)


def output_of_job(name, timeout=300):
    def ended():
        status = h.get("job", name, HERE)["status"]
        return (status.get("succeeded") or status.get("failed")) and status

    status = h.until(f"the Job {name} to end", ended, timeout)
    assert status.get("succeeded")
    return run("logs", f"job/{name}")


def slurm_job(body):
    """The account and the node of a pod's job, as Slurm itself has them."""
    assert body["spec"]["nodeName"] == "hpc-partition-batch"
    name, account, node = h.slurm(f"squeue -h -t all -j {h.job_of(body)} -o '%j %u %N'").split()
    assert name == f"pod-{body['metadata']['uid']}"
    return account, node


def accounts(bodies):
    return [slurm_job(body)[0] for body in bodies]


def on_kubelet(body):
    return body["spec"]["nodeName"] in map(h.node_of, h.hosts_in("cloud-workers"))
