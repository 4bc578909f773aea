import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from sluice.core.errors import SluiceError
from sluice.core.resources.pods import PodPolicy
from slurm_bridge.runner.inputs import environment
from slurm_bridge.slurm.sbatch import checks, scripts, table, values
from vkubelet.mapping import conversion, dialect, directives, explanations, manifests, submissions
from vkubelet.mapping.directives import BadLine

USUAL = {"--job-name=job", "--output=/work/slurm-%j.out"}


def convert_bytes(data, *words, image=None, **variables):
    given, (name, *args) = directives.of_command_line(words or ["job"])
    submission = submissions.read(data, name, submissions.Shell("/work", variables), given, args)
    return conversion.convert(submission, image)


def convert(*lines, words=(), **more):
    return convert_bytes("\n".join(["#!/bin/sh", *lines]).encode(), *words, **more)


def container_of(job):
    return job["spec"]["template"]["spec"]["containers"][0]


def variables_of(job):
    return {x["name"]: environment.expand(x["value"], {}) for x in container_of(job)["env"]}


def explained(job, context=(), **rules):
    policy = {"accounts": {"*": "ada"}, "uncontainedNamespaces": ["*"], "sbatch": {"*": rules}}
    policy = PodPolicy.model_validate(policy) if rules else None
    bodies = manifests.documents(dialect.dump([job]).encode())
    return explanations.explain(bodies, "default", policy, context)[0]


def asked(*lines, rules=None, **more):
    found = explained(convert(*(f"#SBATCH {line}" for line in lines), **more)[0], **rules or {})
    assert not found.refusal
    return " ".join(argument for argument in found.arguments if argument not in USUAL)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("""-J "a b"'c' #d""", ["-J", "a bc"]),
        (r"a\ b c\#d e#f g", ["a b", "c#d", "e"]),
        (r"'a\'b' '#'", ["a'b", "#"]),
        ("a '' b", ["a"]),
    ],
)
def test_words_are_split_as_sbatch_splits_them(text, words):
    assert directives.split(text) == words


@given(st.lists(st.text(st.characters(exclude_characters="\n"), min_size=1)))
def test_quoted_words_come_back(words):
    quoted = (word.replace("\\", "\\\\").replace('"', '\\"') for word in words)
    assert directives.split(" ".join(f'"{word}"' for word in quoted)) == words


@pytest.mark.parametrize(
    ("size", "mebibytes"), [("7", 7), ("1025k", 2), ("3MB", 3), ("2g", 2048), ("1T", 1 << 20)]
)
def test_sizes_are_in_mebibytes_and_round_up(size, mebibytes):
    assert values.mebibytes(size) == mebibytes


def test_a_script_saved_on_windows_reads_like_a_clean_one():
    clean = "#!/bin/sh\n#SBATCH --time=5 -c2\ntrue\n"
    untidy = "\n" + clean.replace("\n", "\r\n")
    assert convert_bytes(untidy.encode("utf-8-sig")) == convert_bytes(clean.encode())
    assert directives.read("#SBATCH --TIME=5") == directives.read("#SBATCH --time=5")


def test_one_tasks_gpus_become_a_limit_and_a_selector():
    job, _ = convert("#SBATCH --gres=gpu:mi250:2 -J 'My Job!'")
    assert container_of(job)["resources"] == {"limits": {"amd.com/gpu": "2"}}
    found = explained(job)
    assert found.title == "Job/my-job"
    assert {"--gres=gpu:mi250:2", "--job-name=My Job!"} < found.arguments.keys()


@pytest.mark.parametrize(
    ("lines", "arguments"),
    [
        ([""], ""),
        (["-A abc@v100"], "--account=abc@v100"),
        (["-N2-4 -n7 -c3 --mem=8G"], "--cpus-per-task=3 --mem=8G --nodes=2-4 --ntasks=7"),
        (["-t1", "--signal=B:USR1@120 --requeue"], "--requeue --signal=B:USR1@120 --time=1"),
        (["--requeue --no-requeue"], "--no-requeue"),
        (["--mail-type=end", "--mail-type=FAIL"], "--mail-type=END,FAIL"),
        (["-p a -C b", "--partition= --constraint="], "--constraint= --partition="),
        (["--comment=true --nice= --exclusive"], "--comment=true --exclusive --nice"),
        (["--signal=B:10 --signal=R:TERM@5"], "--signal=BR:TERM@5"),
        (["-D run -o %x.log -e none"], "--error=none --output=/work/run/%x.log"),
        (["-n2", "hetjob", "-n4 --gres=gpu:1"], "--ntasks=2 1:--gres=gpu:1 1:--ntasks=4"),
        (["-a 1-3%2 -N4"], "--array=1-3%2 --nodes=4 --output=/work/slurm-%A_%a.out"),
    ],
)
def test_slurm_is_asked_for_what_the_script_asks_and_no_more(lines, arguments):
    assert asked(*lines) == arguments


def test_the_command_line_wins_over_the_shell_and_that_over_the_script():
    more = {"SBATCH_TIMELIMIT": "2", "SBATCH_QOS": "low", "SBATCH_MEM_PER_CPU": "5"}
    found = asked("-t1 -qhigh --mem=1G", words=["-t3", "job"], **more)
    assert found == "--mem=1024M --qos=low --time=3"


def test_components_are_separated_by_colons():
    options = {"2.hold": "", "nodes": "2", "account": ""}
    assert checks.arguments(options) == ["--nodes=2", "--account=", ":", ":", "--hold"]


def test_the_admins_defaults_reach_each_component_until_the_script_sets_them():
    rules = {"defaults": {"partition": "usual", "time": "9"}}
    found = asked("-t5", "hetjob", "-n2", rules=rules)
    assert found == "--partition=usual --time=5 1:--ntasks=2 1:--partition=usual"


@pytest.mark.parametrize(
    ("lines", "allow", "refused"),
    [
        (["-J a -o b -a 1-2 -c2"], [], ""),
        (["-N2"], [], "--nodes=2"),
        (["-N2 --signal=USR1 -d singleton,afterok:job/a"], ["standard"], ""),
        (["-d afterok:12"], ["standard"], "--dependency"),
        (["--qos=low", "hetjob", "--qos=high"], ["standard", "qos=low"], "--qos=high"),
    ],
)
def test_the_allow_list_holds(lines, allow, refused):
    refusal = explained(convert(*(f"#SBATCH {line}" for line in lines))[0], allow=allow).refusal
    assert refusal.startswith("OptionNotAllowed") and refused in refusal if refused else not refusal


@pytest.mark.parametrize(("line", "counted"), [("-N1 -n1 -c2", True), ("-N2", False)])
def test_a_quota_cannot_be_got_round(line, counted):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "spec": {"hard": {"limits.cpu": "2"}}}
    quota["metadata"] = {"name": "q", "namespace": "default"}
    found = explained(convert(f"#SBATCH {line}")[0], [quota], allow=["standard"])
    assert found.refusal.startswith("OptionNotAllowed") != counted


def test_the_job_has_the_folder_the_arguments_and_the_variables_that_the_script_names():
    shell = {"DATA": "$(x)", "UNUSED": "a", "HOME": "/laptop", "MODEL": "m", "API_TOKEN": "t"}
    body = 'run "$DATA" ${HOME} && python -c \'os.environ["MODEL"]\''
    job, _ = convert("# $API_TOKEN", body, words=["job", "-n", "$(DATA)"], **shell)
    usual = {"SLURM_SUBMIT_DIR": "/work"}
    assert variables_of(job) == {"DATA": "$(x)", "MODEL": "m", **usual}
    assert (container_of(job)["workingDir"], container_of(job)["args"]) == (
        "/work",
        ["-n", "$$(DATA)"],
    )
    job, _ = convert("#SBATCH --export=NONE", body, **shell)
    assert variables_of(job) == {"SLURM_EXPORT_ENV": "NONE", "SLURM_GET_USER_ENV": "1", **usual}


def test_a_secret_of_the_shell_is_written_only_when_asked_for():
    with pytest.raises(SluiceError, match="--export=ALL,HF_TOKEN"):
        convert("login $HF_TOKEN", HF_TOKEN="t")
    job, _ = convert("login $HF_TOKEN", words=["--export=ALL,HF_TOKEN", "job"], HF_TOKEN="t")
    assert variables_of(job)["HF_TOKEN"] == "t"


@pytest.mark.parametrize(
    ("body", "name", "carried"),
    [
        ("cp $DATA_PATH .", "DATA_PATH", True),
        ("md --kelvin $TEMP", "TEMP", True),
        ("for ((i = 0; i < N; i++)); do :; done", "N", True),
        ("getattr(os, 'environ').get('rate')", "rate", True),
        ("echo $NN", "N", False),
        ("export LD_LIBRARY_PATH=lib:$LD_LIBRARY_PATH", "LD_LIBRARY_PATH", False),
    ],
)
def test_a_variable_is_carried_however_the_script_names_it(body, name, carried):
    assert (name in variables_of(convert(body, **{name: "5"})[0])) == carried


@pytest.mark.parametrize(
    ("line", "name", "value", "remedy"),
    [
        ("#SBATCH --export=ALL,HF_TOKEN", "HF_TOKEN", "t", "ALL,HF_TOKEN"),
        ("#SBATCH --export=A=1,HF_TOKEN", "HF_TOKEN", "t", "A=1,HF_TOKEN"),
        ("curl $SLACK_WEBHOOK", "SLACK_WEBHOOK", "https://a.test/b", "ALL,SLACK_WEBHOOK"),
        ("psql $DB", "DB", "host=a password=b", "ALL,DB"),
    ],
)
def test_only_the_command_line_lets_a_secret_into_the_job(line, name, value, remedy):
    with pytest.raises(SluiceError, match=f"--export={remedy} on the command line"):
        convert(line, **{name: value})
    job, _ = convert(line, words=[f"--export={remedy}", "job"], **{name: value})
    assert variables_of(job)[name] == value


@pytest.mark.parametrize(
    "more",
    [{"words": ["job", "\udcfe"]}, {"words": ["-J\udcfe", "job"]}, {"A": "\udcfe"}],
    ids=ascii,
)
def test_bytes_that_kubernetes_would_replace_are_refused(more):
    with pytest.raises(SluiceError, match="not UTF-8"):
        convert("echo $A", **more)


def test_with_an_image_the_differences_are_said_and_slurm_opens_no_file_of_the_users_choice():
    job, remarks = convert("#SBATCH -o /home/ada/.bashrc", "module load gcc", image="busybox")
    assert [line for line, _ in remarks] == [0, 3] and "to no file" in remarks[0].text
    assert not any("output" in argument for argument in explained(job).arguments)
    job["spec"]["template"]["metadata"]["annotations"]["slurm.sluice.dev/output"] = "/a"
    assert "in a container cannot have output" in explained(job).refusal
    with pytest.raises(BadLine, match="other nodes"):
        convert("#SBATCH -N2", image="busybox")


@pytest.mark.parametrize(
    ("line", "words"), [("#SBATCH -A physics", "admin must allow"), ("  #sbatch -t 5", "capitals")]
)
def test_a_line_that_may_not_count_gets_a_warning(line, words):
    ((number, text),) = convert(line)[1]
    assert number == 2 and words in text


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("#SBATCH --mem=1.5G", "1500M"),
        ("#SBATCH --time = 5", "no space around ="),
        ("#SBATCH -J 'open", "never closed"),
        ("#SBATCH --hold=yes", "takes no value"),
        ("#SBATCH -c", "no value"),
        ("#SBATCH --mem=1G --mem-per-cpu=1G", "exclude each other"),
        ("#SBATCH --tiem 5", "Did you mean time?"),
        ("#SBATCH --me=5", "Write it in full"),
        ("#SBATCH --uid=0", "the admin chooses"),
        ("#SBATCH -w /etc/passwd", "node names"),
        ("#SBATCH --gres=help", "cannot be"),
        ("#SBATCH -J pod-0123abcd", "a pod's job"),
        ("#SBATCH hetjob --time=5", "first has none"),
        ("#PBS -l walltime=1", "Rewrite"),
        *((f"#SBATCH '--array={x}'", "array") for x in ("", "5-1", "1-2:0", "1%x", "0-999999999")),
    ],
)
def test_what_cannot_be_done_as_sbatch_would_is_an_error_on_its_line(line, words):
    with pytest.raises(BadLine, match=words) as caught:
        convert("", line)
    assert caught.value.line == 3


@pytest.mark.parametrize(
    ("data", "words"), [(b" ", "empty"), (b"a\0", "NUL"), (b"#" * 200_000, "120 KiB")], ids=range(3)
)
def test_what_is_no_script_is_refused(data, words):
    with pytest.raises(SluiceError, match=words):
        convert_bytes(data)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 4), st.integers(1, 3)), min_size=1))
def test_an_array_has_a_pod_for_each_of_its_ids(spans):
    text = ",".join(f"{first}-{first + more}:{step}" for first, more, step in spans)
    ids = {n for first, more, step in spans for n in range(first, first + more + 1, step)}
    spec = convert(f"#SBATCH --array={text}%2")[0]["spec"]
    assert scripts.tasks(text) == sorted(ids)
    assert spec["completions"] == spec["parallelism"] == len(ids)


@given(st.text("$()A \n\t'\"#:é\x85\u2028\x1b"))
def test_the_script_survives_yaml(body):
    job = yaml.safe_load(dialect.dump([convert("true", body)[0]]))
    notes = job["spec"]["template"]["metadata"]["annotations"]
    assert notes["sluice.dev/script"] == f"#!/bin/sh\ntrue\n{body}"


VALUES = st.sampled_from(["", "=1", " 2", "=4G", "=a", "=gpu:2", "=1:2", "=0", "="]) | st.text(
    max_size=3
)


@given(st.lists(st.tuples(st.sampled_from(list(table.OPTIONS)), VALUES), max_size=3))
def test_whatever_converts_is_a_job_that_would_be_submitted(options):
    try:
        job, _ = convert(*(f"#SBATCH --{name}{value}" for name, value in options))
    except (BadLine, SluiceError):
        return
    assert not explained(job).refusal
