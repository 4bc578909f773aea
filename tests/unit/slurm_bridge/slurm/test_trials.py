"""What is submitted to a fake site, whose rules the bridge must find out."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_bridge.slurm.accounts import Account
from slurm_bridge.slurm.errors import Busy, Full, Refusal
from slurm_bridge.slurm.guest import substitutes, trials
from slurm_bridge.slurm.guest.associations import Association

ADA = Account("ada", 1000, 1000, (), "/")
JOB = {"job-name": "j", "nodes": "1", "ntasks": "1", "no-requeue": "", "comment": "a/b"}
EXTRAS = {"mem": "1000M", "gres": "gpu:a100:2", "nice": "5", "partition": "p", "cpus-per-task": "3"}
BANS = [*substitutes.DISPENSABLE, *substitutes.MEMORY, *substitutes.GPU_OPTIONS, "partition"]


class FakeSite:
    def __init__(self, rejected=(), accounts=(), objection=lambda job: ""):
        self.rejected, self.accounts, self.objection = set(rejected), accounts, objection
        self.trials, self.jobs = 0, []

    def verdict(self, job):
        if self.accounts and job.get("account") not in self.accounts:
            return "Name an account"
        return " ".join(sorted(self.rejected & job.keys())) or self.objection(job)

    async def send(self, account, options, script):
        await asyncio.sleep(0)
        if why := self.verdict(options):
            raise Refusal(why)
        self.jobs.append(dict(options))
        return str(len(self.jobs))

    async def try_out(self, account, options):
        assert "job-name" not in options
        await asyncio.sleep(0)
        self.trials += 1
        return None if self.verdict(options) else options.get("partition", "p")

    async def associations(self, user, max_age):
        return [Association(name) for name in self.accounts or ("usual", "other")]

    async def default_account(self, user):
        return "usual"

    async def memory_given(self, cpus, partition):
        return 400 * cpus


def submitting(site):
    submitter = trials.Submitter(site, lambda: None)
    return submitter, lambda options: submitter.submit(ADA, JOB | options, "")


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sets(st.sampled_from(BANS)), st.sets(st.sampled_from(sorted(EXTRAS))), st.booleans())
def test_a_job_gets_all_that_it_asks_for_or_is_refused(rejected, extras, charged):
    site = FakeSite(rejected, ("climate",) if charged else ())
    asked = {name: EXTRAS[name] for name in extras}
    no_gpus = "gres" in asked and rejected >= set(substitutes.GPU_OPTIONS)
    by_default = "mem" in asked and rejected >= substitutes.MEMORY.keys()
    _, submit = submitting(site)
    if no_gpus or (by_default and "cpus-per-task" not in asked):
        with pytest.raises(Refusal):
            asyncio.run(submit(asked))
    else:
        asyncio.run(submit(asked))
        (job,) = site.jobs
        assert by_default or 0 <= substitutes.memory_asked(job) - 1000 * ("mem" in asked) < 3
        gpus = [job[x].removeprefix("gpu:") for x in substitutes.GPU_OPTIONS if x in job]
        assert gpus == ["a100:2"] * ("gres" in asked)
        assert substitutes.without(JOB | asked, rejected).items() <= job.items()
    assert site.trials <= 24
    assert site.trials == 0 or charged or rejected & (JOB | asked).keys()


async def test_jobs_that_arrive_together_share_the_trials():
    alone, crowded = FakeSite(["mem", "nice"], ["climate"]), FakeSite(["mem", "nice"], ["climate"])
    kinds = [{}, {"mem": "1G"}, {"nice": "3"}]
    for site, copies in ((alone, 1), (crowded, 20)):
        _, submit = submitting(site)
        await asyncio.gather(*map(submit, kinds * copies))
    assert len(crowded.jobs) == 60 and crowded.trials == alone.trials


@pytest.mark.parametrize(
    ("asked", "objection"),
    [
        ({"mem": "900G"}, lambda job: job.get("mem") == "900G"),
        ({"gres": "gpu:8"}, lambda job: job.get("gres") == "gpu:8"),
        ({"comment": "rude"}, lambda job: job.get("comment") == "rude"),
        ({"partition": "staff"}, lambda job: job.get("partition") == "staff"),
        ({"time": "9999"}, lambda job: job["time"] == "9999" and job.get("account") != "other"),
    ],
)
async def test_a_limit_is_not_got_round_and_is_not_tried_again(asked, objection):
    site = FakeSite(objection=lambda job: "Too much" if objection({"time": "", **job}) else "")
    submitter, submit = submitting(site)
    counts = set()
    for _ in range(5):
        with pytest.raises(Refusal, match=r"^Too much$"):
            await submit(asked)
        counts.add(site.trials)
    assert (site.jobs, submitter.findings(), len(counts)) == ([], [], 1)


async def full(*_):
    raise Full("Wait")


async def test_an_account_that_is_only_full_is_not_changed_for_another():
    site = FakeSite()

    async def associations(*_):
        return [Association("usual", "p"), Association("usual", "q", barred=True), Association("b")]

    site.send, site.associations = full, associations
    with pytest.raises(Full):
        await submitting(site)[1]({})
    assert site.trials == 0


async def test_of_several_accounts_none_is_charged_because_it_alone_suits_one_job():
    site = FakeSite(objection=lambda job: "No" * ("qos" in job and job.get("account") != "other"))
    _, submit = submitting(site)
    with pytest.raises(Refusal, match="ada has other, usual"):
        await submit({"qos": "fast"})
    send, site.send = site.send, full
    with pytest.raises(Full):
        await submit({})
    site.send = send
    await submit({})
    assert site.jobs == [JOB]


async def test_a_hopeless_job_costs_a_user_of_many_accounts_few_trials():
    site = FakeSite(accounts=list("abcdefghij"), objection=lambda job: "No")
    with pytest.raises(Refusal):
        await submitting(site)[1](EXTRAS)
    assert site.trials <= 30


async def test_a_site_that_begins_to_refuse_everything_is_not_taken_to_reject_options():
    site = FakeSite(objection=lambda job: "" if site.trials == 1 else "Closed")
    submitter, submit = submitting(site)
    with pytest.raises(Refusal, match="Closed"):
        await submit({"mem": "100M"})
    assert submitter.findings() == []


async def test_memory_is_left_out_only_in_the_partition_that_rejects_it():
    def objection(job):
        return "No" * bool(job["partition"] != "shared" and substitutes.MEMORY.keys() & job.keys())

    site = FakeSite(objection=objection)
    _, submit = submitting(site)
    for name in ("whole", "shared", "large", "whole"):
        await submit({"mem": "300M", "partition": name})
    assert [job.get("mem") for job in site.jobs] == [None, "300M", None, None]


async def test_the_default_memory_is_that_of_the_partition_which_the_site_chooses_for_this_job():
    site = FakeSite(substitutes.MEMORY)
    try_out = site.try_out

    async def choose(account, options):
        return await try_out(account, options) and ("long" if "time" in options else "short")

    async def memory_given(cpus, partition):
        return {"short": 1000, "long": 200}[partition]

    site.try_out, site.memory_given = choose, memory_given
    _, submit = submitting(site)
    await submit({"mem": "500M"})
    before = site.trials
    await submit({"mem": "500M", "comment": "c/d"})
    assert site.trials == before
    with pytest.raises(Refusal, match="200 MiB on each node in place of 500"):
        await submit({"mem": "500M", "time": "600"})
    with pytest.raises(Refusal, match="in place of all"):
        await submit({"mem": "0"})


@pytest.mark.parametrize(("answer", "error"), [(None, Refusal), ("", Busy)])
async def test_a_selected_partition_is_given_up_only_when_a_trial_names_it(answer, error):
    site = FakeSite(["partition"])
    _, submit = submitting(site)
    await submit({"partition": "p"})

    async def unsure(*_):
        return answer

    site.try_out = unsure
    with pytest.raises(error, match="--partition"):
        await submit({"partition": "q", "time": "5"})
    assert len(site.jobs) == 1


@pytest.mark.parametrize(
    "job",
    [
        {"mem-per-cpu": "1G", "exclusive": ""},
        {"mem-per-cpu": "1G", "cpus-per-gpu": "8"},
        {"mem": "64G", "cpus-per-gpu": "8"},
    ],
)
def test_memory_is_not_converted_where_slurm_decides_the_cpus(job):
    assert substitutes.apply(job, substitutes.MEMORY.keys() & job.keys()) == job


async def test_a_rule_that_is_lifted_is_forgotten(monkeypatch):
    site = FakeSite(["time-min"])
    submitter, submit = submitting(site)
    await submit({"time": "60", "time-min": "10"})
    assert "--time-min" in submitter.findings()[0]
    site.rejected.clear()
    monkeypatch.setattr(trials, "_KNOWN_SECONDS", -1)
    await submit({"time": "60", "time-min": "10"})
    assert [job["time"] for job in site.jobs] == ["10", "60"] and not submitter.findings()


def test_a_gang_gets_the_same_on_each_node():
    gang = {"nodes": "2", "ntasks": "8", "ntasks-per-node": "4", "mem": "4000M", "gres": "gpu:4"}
    job = substitutes.apply(gang, {"mem", "gres"})
    assert (job["mem-per-cpu"], job["gpus-per-node"]) == ("1000M", "4")
    assert substitutes.apply(gang, {"gres", "gpus-per-node"}) == gang


async def test_each_new_rule_is_announced():
    site, announced = FakeSite(accounts=["climate"]), []
    submitter = trials.Submitter(site, lambda: announced.append(submitter.findings()))
    await submitter.submit(ADA, JOB, "")
    site.rejected = {"comment"}
    await submitter.submit(ADA, JOB, "")
    assert [len(findings) for findings in announced] == [1, 2]
