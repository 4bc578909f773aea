import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from sluice.core.errors import SluiceError
from slurm_bridge.runner.inputs import environment
from slurm_bridge.slurm.sbatch import table, values
from vkubelet.mapping import conversion, dialect, directives, explanations, manifests
from vkubelet.mapping.directives import BadLine


def convert(*lines, image=None):
    return conversion.convert("\n".join(["#!/bin/sh", *lines]).encode(), "job", image)


def container_of(job):
    return job["spec"]["template"]["spec"]["containers"][0]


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
    found = conversion.convert(untidy.encode("utf-8-sig"), "job", None)
    assert found == conversion.convert(clean.encode(), "job", None)
    assert directives.read("#SBATCH --TIME=5") == directives.read("#SBATCH --time=5")


def test_gpus_become_a_limit_and_a_selector():
    job, _ = convert("#SBATCH --gres=gpu:mi250:2 -J 'My Job!'")
    assert container_of(job)["resources"] == {"limits": {"amd.com/gpu": "2"}}
    (found,) = explanations.explain([job], "default", None)
    assert (found.title, next(iter(found.arguments))) == ("Job/my-job", "--gres=gpu:mi250:2")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("#SBATCH -N 4 -n 6", "as many tasks on each node"),
        ("#SBATCH -n 4", "share one node"),
        ("#SBATCH -o out", "kubectl logs"),
        ("#SBATCH --tiem 5", "Did you mean time?"),
        ("#SBATCH --me=5", "Write it in full"),
        ("#SBATCH --export=ALL", "inherits nothing"),
        ("#SBATCH -A physics", "admin must allow"),
        ("#SBATCH hetjob", "first component"),
        ("  #sbatch -t 5", "in capitals"),
        ("#PBS -l walltime=1", "rewrite"),
        ("module load gcc", "no module"),
    ],
)
def test_each_line_that_is_not_carried_gets_a_warning(line, words):
    ((number, text),) = convert(line, image="busybox")[1]
    assert number == 2 and words in text


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--mem=1.5G", "1500M"),
        ("--time = 5", "no space around ="),
        ("-J 'open", "never closed"),
        ("--hold=yes", "takes no value"),
        ("-c", "no value"),
        ("--mem=1G --mem-per-cpu=1G", "exclude each other"),
    ],
)
def test_what_sbatch_would_refuse_is_an_error_on_its_line(line, words):
    with pytest.raises(BadLine, match=words) as caught:
        convert("", f"#SBATCH {line}")
    assert caught.value.line == 3


@pytest.mark.parametrize(
    ("data", "words"), [(b" ", "empty"), (b"a\0", "NUL"), (b"#" * 200_000, "120 KiB")], ids=range(3)
)
def test_what_is_no_script_is_refused(data, words):
    with pytest.raises(SluiceError, match=words):
        conversion.convert(data, "job", None)


@given(st.text("$()A \n\t'\"#:é\x85\u2028\x1b"))
def test_the_script_survives_yaml_and_kubernetes_expansion(body):
    job = yaml.safe_load(dialect.dump([convert("true", body)[0]]))
    script = environment.expand(container_of(job)["command"][-1], {"A": "expanded"})
    assert script == f"#!/bin/sh\ntrue\n{body}"


VALUES = st.sampled_from(["", "=1", " 2", "=4G", "=a", "=gpu:2", "=1:2", "=0"]) | st.text(
    max_size=3
)


@given(st.lists(st.tuples(st.sampled_from(list(table.OPTIONS)), VALUES), max_size=3))
def test_whatever_converts_is_a_job_that_would_be_submitted(options):
    try:
        job, _ = convert(*(f"#SBATCH --{name}{value}" for name, value in options))
    except (BadLine, SluiceError):
        return
    bodies = manifests.documents(dialect.dump([job]).encode())
    assert not explanations.explain(bodies, "default", None)[0].refusal
