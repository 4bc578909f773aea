"""Workflow engines, which make a pod for each step."""

import pytest

from tests.e2e.programs import images, teams

pytestmark = pytest.mark.slow


def test_snakemake_passes_files_between_its_jobs():
    images.push("snakemake:9.27.2")
    teams.apply("snakemake.yaml")
    assert teams.output_of_job("snakemake").splitlines()[-1] == str(5050 + 500500)
    # Snakemake itself, and its three steps.
    assert teams.accounts(teams.pods("job-name,job-name!=airflow")) == ["lab1"] * 4


def test_airflow_passes_a_result_between_its_pods():
    images.push("airflow:3.4.1")
    teams.apply("airflow.yaml")
    assert "twice the sum is 10100" in teams.output_of_job("airflow")
    assert teams.on_kubelet(*teams.pods("job-name=airflow"))
    assert teams.accounts(teams.pods("dag_id=sums")) == ["lab1"] * 2
