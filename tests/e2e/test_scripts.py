"""sbatch scripts as Jobs, beside what the real sbatch does with them."""

import os
import random
import re
import shlex
import shutil

import pytest
import yaml

from sluice.lab import layout
from slurm_bridge.slurm.sbatch import checks, scripts
from slurm_bridge.slurm.sbatch.checks import BadOption
from tests.e2e import api, sbatch_cases, script_cases
from tests.e2e import harness as h
from vkubelet.mapping import conversion, directives, submissions

FOLDER, OUTSIDE = "/shared/scripts", layout.SHARED / "scripts"
# These tell one run from another.
INCIDENTAL = re.compile(
    r"(Array|Het)?JobId(Set)?|(Submit|Eligible|Accrue|Start|End|Run|PreemptEligible)Time|Priority"
    r"|LastSchedEval|Scheduler|AllocNode:Sid|NodeList|BatchHost|Command|WorkDir"
    r"|SLURM_(JOB_?ID|ARRAY_JOB_ID|(JOB_)?NODELIST|TASK_PID|JOB_(START|END)_TIME|TOPOLOGY_ADDR)\w*"
    r"|SLURMD_NODENAME"
)
# Of what sbatch has understood: a script's own name, and options that later ones have undone.
IDLE = re.compile(r"sbatch: (job-name *: \d+|requeue *: no-requeue|no-requeue *: requeue)")
PARTS = r"sbatch: (sockets|cores|threads)-per-.*\n"


@pytest.fixture(scope="module", autouse=True)
def folder(demo_clusters):
    h.slurm(f"install -d -o lab1 -g lab1 {FOLDER}")
    allowed = ["standard", "account", "comment", "mail-type", "mail-user"]
    h.pod_policy(sbatch={"default": {"allow": allowed}})
    yield
    h.pod_policy(sbatch=None)
    api.request("DELETE", "/apis/batch/v1/namespaces/default/jobs?propagationPolicy=Background")
    h.until("their pods to go", lambda: not h.items("pods", "--selector=job-name"))
    shutil.rmtree(OUTSIDE)


def make_folder(name, files):
    for path, text in files.items():
        (file := OUTSIDE / name / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o755)
    owner = OUTSIDE.stat()
    for path in (OUTSIDE / name, *(OUTSIDE / name).rglob("*")):
        os.chown(path, owner.st_uid, owner.st_gid)
    return f"{FOLDER}/{name}"


def job_for(name, text, words, shell):
    given, (file, *args) = directives.of_command_line(words)
    job, _ = conversion.convert(submissions.read(text.encode(), file, shell, given, args), None)
    return job | {"metadata": {"name": name}}


def pods_of(job):
    path = f"{api.path('default', 'pods')}?labelSelector=job-name%3D{job}"
    return api.request("GET", path)["items"]


def records():
    """Slurm's, of each task or component, by the whole job's number."""
    found = {}
    for line in h.slurm("scontrol --oneliner show jobs").splitlines():
        _, *parts = re.split(r"(?:^| )([A-Z][\w:/]*)=", line)
        fields = dict(zip(parts[::2], map(str.strip, parts[1::2]), strict=True))
        number = fields.get("ArrayJobId") or fields.get("HetJobId") or fields["JobId"]
        found.setdefault(number, []).append(fields)
    return found


def outcome(side, name, number, known):
    def plain(text):
        # The backfill scheduler writes no limit as a year.
        text = text.replace(f"{FOLDER}/{side}/", "").replace("365-00:00:00", "UNLIMITED")
        return re.sub(rf"(?<=[-.]){number}(?=[._]|$)", "ID", text)

    def variables(text):
        found = dict(line.split("=", 1) for line in text.splitlines())
        if "," in found["SLURM_TASKS_PER_NODE"]:  # Either node may be the one with more.
            for key in ("SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"):
                found[key] = ",".join(sorted(found[key].split(",")))
            del found["SLURM_CPUS_ON_NODE"]
        return {k: "set" if INCIDENTAL.fullmatch(k) else plain(v) for k, v in found.items()}

    found, place = {}, OUTSIDE / side / name
    for path in filter(lambda path: path.is_file(), place.rglob("*")):
        title, text = plain(str(path.relative_to(place))), path.read_text()
        parts = variables(text) if path.name.startswith("variables") else {"": plain(text)}
        found |= {f"{title} {key}": value for key, value in parts.items()}
        found[f"{title} mode"] = path.stat().st_mode
    for fields in known[number]:
        part = fields.get("ArrayTaskId") or fields.get("HetJobOffset", "")
        fields = {k: v.replace(f"-{fields['JobId']}.", "-ID.") for k, v in fields.items()}
        found |= {f"{part} {k}": plain(v) for k, v in fields.items() if not INCIDENTAL.fullmatch(k)}
    return found


@pytest.mark.parametrize(
    "cases", [script_cases.QUICK, pytest.param(script_cases.SLOW, marks=pytest.mark.slow)], ids=len
)
def test_scripts_do_the_same_by_sbatch_and_as_jobs(cases):
    commands, jobs = {}, []
    for title, body in cases.items():
        before, name, after = map(str.strip, title.split("|") if "|" in title else ("", title, ""))
        words, text = [*before.split(), "job.sh", *shlex.split(after)], script_cases.script(body)
        theirs, ours = (
            make_folder(f"{side}/{name}", script_cases.FILES | {"job.sh": text})
            for side in ("theirs", "ours")
        )
        commands[name] = f"cd {theirs}; sbatch --parsable {shlex.join(words)}"
        jobs.append(job_for(name, text, words, submissions.Shell(ours, umask=0o027)))
    h.apply(*jobs)
    direct = h.slurm("; ".join(["umask 027", *commands.values()]), "lab1").split()
    h.until("the jobs to end", lambda: not h.slurm("squeue -h -u lab1"), 150)

    def ended(name):
        pods = pods_of(name)
        return all(pod["status"]["phase"] in ("Succeeded", "Failed") for pod in pods) and pods

    pods = {name: h.until(f"{name} to end", lambda name=name: ended(name)) for name in commands}
    known, differences = records(), {}
    for name, number in zip(commands, direct, strict=True):
        own = h.job_of(pods[name][0]).partition("_")[0]
        theirs, ours = outcome("theirs", name, number, known), outcome("ours", name, own, known)
        states = (h.container_state(pod)["terminated"] for pod in pods[name])
        ours["codes"] = sorted(state["exitCode"] for state in states)
        batches = (fields for fields in known[number] if fields.get("HetJobOffset", "0") == "0")
        theirs["codes"] = sorted(int(fields["ExitCode"].partition(":")[0]) for fields in batches)
        for key in sorted(theirs.keys() | ours.keys()):
            if theirs.get(key) != ours.get(key):
                differences[name, key] = (theirs.get(key), ours.get(key))
        if (output := OUTSIDE / "ours" / name / f"slurm-{own}.out").exists():
            assert api.log("default", pods[name][0]["metadata"]["name"]) == output.read_bytes()
    assert not differences, "\n".join(map(str, differences.items()))


def test_directives_are_read_as_the_real_sbatch_reads_them():
    """Both are given to sbatch, which prints the options that it has understood."""
    draws, files, ours = random.Random(22), {}, {}
    for n in range(int(os.environ.get("SLUICE_TEST_DRAWS", 150))):
        files[f"{n}"] = text = sbatch_cases.draw(draws)
        try:
            found = submissions.read(text.encode(), f"{n}", submissions.Shell("/")).options
        except BadOption as error:
            ours[n] = str(error)
        else:
            words = checks.arguments(scripts.checked({k: x.value for k, x in found.items()}))
            files[f"{n}.ours"] = f"exec sbatch -v --test-only {shlex.join(words)} empty\n"
    place = make_folder("drawn", files | {"empty": "#!/bin/sh\n"})
    script = "for n in $(ls | grep -x '[0-9]*'); do sbatch -v --test-only $n >$n.said 2>&1 || true"
    h.slurm(f"cd {place}; {script}; sh $n.ours >$n.ours.said 2>&1 || true; done", "lab1")

    def understood(name):
        said = (OUTSIDE / "drawn" / name).read_text()
        found = re.findall(r"defined options\n(.*?)sbatch: end of defined", said, re.DOTALL)
        # That option's own line shows these.
        found = [re.sub(PARTS, "", x) if "extra-node-info" in x else x for x in found]
        return [{x for x in part.splitlines() if not IDLE.fullmatch(x)} for part in found]

    differences, agreed = [], 0
    for n in (name for name in files if name.isdecimal()):
        theirs = understood(f"{n}.said")
        refused = len(theirs) <= files[n].count("hetjob")
        if refused or "A later component" in ours.get(int(n), ""):
            continue
        found = ours.get(int(n)) or understood(f"{n}.ours.said")
        agreed += found == theirs
        if found != theirs:
            alike = isinstance(found, list) and len(found) == len(theirs)
            differences.append(
                (files[n], list(map(set.__xor__, theirs, found)) if alike else found)
            )
    assert not differences, "\n".join(map(str, differences[:10]))
    assert agreed > len(files) / 8


def submit(name, *lines, options=(), args=(), own=(), check=True):
    place = make_folder(name, {"job.sh": script_cases.script("\n".join(lines))})
    words = (*own, f"--chdir={place}", *options, OUTSIDE / name / "job.sh", *args)
    return h.sluice("sbatch", *words, check=check)


def pod_with(number):
    pods = h.items("pods", "--selector=job-name")
    return next(x for x in pods if x["metadata"]["annotations"].get("sluice.dev/job-id") == number)


def test_one_command_follows_a_script_and_ends_with_its_code():
    lines = ("-a 1-2", 'echo "$SLURM_ARRAY_TASK_ID $1"; exit $((SLURM_ARRAY_TASK_ID + 5))')
    done = submit("followed", *lines, options=["--wait"], args=["--image"], check=False)
    assert re.fullmatch(r"Submitted batch job \d+\n1 --image\n2 --image\n", done.stdout), done
    assert done.returncode == 7


@pytest.mark.parametrize(
    ("line", "words"),
    [("--qos=high", "may not set --qos=high"), ("-p absent", "invalid partition specified")],
)
def test_a_job_that_is_refused_fails_the_command_and_is_removed(line, words):
    done = submit("refused", "-J refused", line, "true", check=False)
    assert done.returncode == 1 and words in done.stderr and not done.stdout
    assert "refused" not in h.run("get", "jobs", "--output=name")


@pytest.mark.slow
def test_a_folder_that_the_nodes_lack_is_named():
    done = h.sluice("sbatch", "-W", "-D", "/absent", "-o", "/dev/null", "--wrap=true", check=False)
    assert done.returncode == 1 and "has no folder /absent" in done.stderr
    done = h.sluice("sbatch", "-W", "-D", "/absent", "--wrap=true", check=False)
    assert done.returncode == 1 and "could not open it" in done.stderr


@pytest.mark.slow
def test_jobs_wait_for_each_other_by_number_by_name_and_as_singletons():
    def chained(name, *options):
        lines = (f"-J {name}", f"echo {name} >>../order")
        return submit(name, *lines, options=["--parsable", *options]).stdout.strip()

    first = chained("first", "--hold")
    second = chained("second", f"--dependency=afterok:{first}")
    twin = submit("twin", "-J second -d singleton", "echo twin >>../order", options=["--parsable"])
    text = (
        f"#!/bin/sh\n#SBATCH -d afterok:job/{pod_with(second)['metadata']['labels']['job-name']}\n"
    )
    shell = submissions.Shell(make_folder("named", {"a": ""}))
    h.apply(job_for("named", f"{text}test -s ../order\n", ["a"], shell))
    waiting = "squeue -h -u lab1 -o %r | grep -c Dependency"
    h.until("three to wait", lambda: h.slurm(waiting) == "3")
    h.slurm(f"scontrol release {first}")
    h.until_phase(pod_with(twin.stdout.strip())["metadata"]["name"], "Succeeded")
    h.until_condition("job", "named", "Complete", status="True")
    assert (OUTSIDE / "order").read_text().split() == ["first", "second", "twin"]
    done = submit("never", "true", options=[f"--dependency=afternotok:{first}"], check=False)
    assert done.returncode == 1 and "DependencyNeverSatisfied" in done.stderr


def test_a_script_requeues_itself_at_a_signal_and_stays_one_pod():
    lines = (
        "--requeue --open-mode=append -o out",
        'echo "run ${SLURM_RESTART_COUNT:-0}"; [ -z "$SLURM_RESTART_COUNT" ] || exit 0',
        'trap "scontrol requeue $SLURM_JOB_ID" USR1; echo ready; sleep 99 & wait',
    )
    number = submit("again", *lines, options=["--parsable"]).stdout.strip()
    name = pod_with(number)["metadata"]["name"]
    h.until("its log", lambda: "ready" in h.run("logs", name))
    assert h.run("exec", name, "--", "printenv", "SLURM_JOB_ID").strip() == number
    h.slurm(f"scancel --batch --signal=USR1 {number}")
    h.until("the queue", lambda: "Requeued" in str(h.container_state(h.get("pod", name))))
    assert h.run("logs", "--previous", name).startswith("run 0\nready\n")
    h.until("Slurm to set its time", lambda: h.job_state(number) == "PENDING")
    h.slurm(f"scontrol update job={number} StartTime=now+2")
    pod = h.until_phase(name, "Succeeded", "Failed")
    assert (pod["status"]["phase"], h.job_of(pod)) == ("Succeeded", number), (
        OUTSIDE / "again/out"
    ).read_text()
    assert pod["status"]["containerStatuses"][0]["restartCount"] == 1
    assert h.run("logs", name) == "run 1\n"
    assert re.findall(r"run \d", (OUTSIDE / "again/out").read_text()) == ["run 0", "run 1"]


@pytest.mark.slow
def test_deleting_a_job_cancels_it_and_no_other_of_its_name():
    lines = ("-J same", "trap 'echo term; exit 0' TERM; echo ready; sleep 99 & wait")
    doomed, cancelled, spared = (
        submit("same", *lines, options=["--parsable"]).stdout.strip() for _ in range(3)
    )
    for number in (doomed, cancelled):
        h.until(
            "its log", lambda n=number: "ready" in h.run("logs", pod_with(n)["metadata"]["name"])
        )
    h.run("delete", "job", pod_with(doomed)["metadata"]["labels"]["job-name"])
    h.until("its end", lambda: h.job_state(doomed) == "CANCELLED")
    assert (OUTSIDE / f"same/slurm-{doomed}.out").read_text().count("term\n") == 1
    h.slurm(f"scancel {cancelled}")
    status = h.until_phase(pod_with(cancelled)["metadata"]["name"], "Succeeded", "Failed")["status"]
    assert (status["phase"], status["reason"]) == ("Failed", "Cancelled")
    assert h.job_state(spared) == "RUNNING"


@pytest.mark.slow
def test_deleting_a_heterogeneous_job_cancels_all_its_components():
    lines = ("-N1 -n1", "#SBATCH hetjob", "-N1 -n1", "sleep 99")
    number = submit("mixed", *lines, options=["--parsable"]).stdout.strip()
    h.until_phase(pod_with(number)["metadata"]["name"], "Running")
    h.run("delete", "job", pod_with(number)["metadata"]["labels"]["job-name"])
    h.until("both to end", lambda: [x["JobState"] for x in records()[number]] == ["CANCELLED"] * 2)


def test_a_script_in_an_image_has_its_folder_its_arguments_and_its_text():
    lines = [
        "#!/bin/sh",
        "#SBATCH -J boxed --export=A='$(A)'",
        'echo "$A $1 $SLURM_JOB_NAME" é >out',
    ]
    place = make_folder("boxed", {"job": "\ufeff" + "\r\n".join([*lines, "cat out; type srun"])})
    words = ("-D", place, OUTSIDE / "boxed/job", "$$", "--image", "lab.test/busybox:1")
    done = h.sluice("convert", *words)
    assert "to no file" in done.stderr
    h.apply(yaml.safe_load(done.stdout))
    name = h.until("its pod", lambda: pods_of("boxed"))[0]["metadata"]["name"]
    assert h.container_state(h.until_phase(name, "Failed"))["terminated"]["exitCode"] == 127
    assert h.run("logs", name) == "$(A) $$ boxed é\nsrun: not found\n"
    assert sorted(path.name for path in (OUTSIDE / "boxed").iterdir()) == ["job", "out"]
