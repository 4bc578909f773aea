"""Debian's nginx, PostgreSQL and apt, which all start as root."""

import secrets

import pytest

from tests.e2e import harness as h
from tests.e2e.programs import images, teams


@pytest.fixture(scope="module", autouse=True)
def started(labelled_namespace):
    """Together, as most of their time is spent waiting."""
    images.push("debian:13")
    teams.run("create", "secret", "generic", "db", f"--from-literal=password={secrets.token_hex()}")
    for example in ("postgresql.yaml", "nginx.yaml", "apt.yaml"):
        teams.apply(example)


def test_nginx_serves_port_80_behind_a_service():
    assert teams.accounts(teams.until_ready("app=web")) == ["lab1"]
    fetch = "until wget -qO- http://web/; do sleep 0.2; done"
    client = h.shell("client", fetch, namespace=teams.NAMESPACE)
    client["metadata"]["labels"]["sluice.dev/slurm"] = "false"
    del client["spec"]["runtimeClassName"]
    assert "Welcome to nginx" in h.output_of(client)
    assert teams.on_kubelet(teams.pod("client"))
    # Seen from another process, a worker's change of user shows only in its capabilities.
    script = "grep -h CapEff $(grep -l '^Name:.nginx' /proc/[0-9]*/status)"
    master, *workers = teams.run("exec", "deployment/web", "--", "sh", "-c", script).split()[1::2]
    assert int(master, 16) and {int(worker, 16) for worker in workers} == {0}


def test_apt_installs_a_package_that_adds_a_user():
    body = h.until_phase("apt", "Succeeded", "Failed", namespace=teams.NAMESPACE)
    assert body["status"]["phase"] == "Succeeded"
    assert teams.run("logs", "apt").splitlines()[-1].count("(munge)") == 3
    assert teams.accounts([body]) == ["lab1"]


def sql(server, statement):
    """From the standby, by the server's name in the Service."""
    psql = ("/usr/lib/postgresql/17/bin/psql", f"--host={server}.db", "-Atc", statement)
    return h.until(f"{server} to answer", lambda: teams.run("exec", "db-1", "--", *psql), 30)


def test_postgresql_drops_root_and_its_data_outlasts_a_pod():
    assert teams.accounts(teams.until_ready("app=db", 2)) == ["lab1", "lab1"]
    sql("db-0", "create table numbers as select generate_series(1, 1000) as n")
    assert sql("db-1", "select sum(n), pg_is_in_recovery() from numbers") == "500500|t"
    sql("db-0", "create table users (name text); copy users from program 'id -un'")

    before = h.job_of(teams.pod("db-0"))
    teams.run("delete", "pod", "db-0", "--timeout=60s")
    assert teams.accounts(teams.until_ready("app=db", 2)) == ["lab1", "lab1"]
    assert h.job_of(teams.pod("db-0")) != before
    assert sql("db-0", "select name, sum(n) from users, numbers group by 1") == "postgres|500500"
