import re
import subprocess
import sys

import hypothesis
import pytest
import yaml
from hypothesis import strategies as st

from sluice.core.errors import SluiceError
from sluice.core.resources import crds
from sluice.core.resources.hosts import Host
from sluice.core.resources.selectors import Selector
from sluice.sites.recipes import importing, model
from tests.support import ROOT

EXAMPLES = ROOT / "examples/recipes"
RADL, TOSCA = ((EXAMPLES / name).read_text() for name in ("hybrid.radl", "elastic.yaml"))
MODELS = {each.KIND.name: each for each in crds.MODELS}
AWS = "disk.0.image.url = 'aws://eu-west-1/ami-1'"
HEAD = "tosca_definitions_version: tosca_simple_yaml_1_3\n"


class Result:
    def __init__(self, text, fallback=None, **inputs):
        data = text.encode() if isinstance(text, str) else text
        self.manifests, notes = importing.convert(data, "hpc", inputs, fallback)
        self.notes = "\n".join(": ".join(note) for note in notes)
        keys = {(body["kind"], body["metadata"]["name"]) for body in self.manifests}
        assert len(keys) == len(self.manifests)
        for body in self.manifests:
            assert re.fullmatch("[a-z]([-a-z0-9]{0,61}[a-z0-9])?", body["metadata"]["name"])
            if body["kind"] in MODELS:
                MODELS[body["kind"]].model_validate(body)

    def specs(self, kind):
        return [body["spec"] for body in self.manifests if body["kind"] == kind]

    def flavor(self):
        return self.specs("Site")[0]["machines"]["flavors"][0]


def machine(features):
    return f"system a ({features} and disk.0.image.url = 'ost://cloud/debian')\ndeploy a 1"


def compute(host):
    capabilities = {"host": {"properties": host}, "os": {"properties": {"image": "ost://c/i"}}}
    nodes = {"a": {"type": "tosca.nodes.Compute", "capabilities": capabilities}}
    return HEAD + yaml.safe_dump({"topology_template": {"node_templates": nodes}})


def test_ec3_s_limits_fallback_and_reuse_become_sites_and_a_balancer():
    found = Result(RADL)
    campus, aws = found.specs("Site")
    assert [site["quota"]["instances"] for site in (campus, aws)] == [7, 20]
    assert [site["machines"]["whenIdle"] for site in (campus, aws)] == ["Suspend", "Destroy"]
    assert aws["machines"]["goldenImage"] and not campus["machines"]["goldenImage"]
    assert aws["driver"] == {"ec2": {"region": "eu-west-1", "address": "Public"}}
    [balancer] = found.specs("Balancer")
    assert balancer["groups"] == [{"name": "hpc-wn", "min": 1, "max": 26}]
    assert [site["flavors"] for site in balancer["sites"]] == [["wn"], ["wn-aws"]]
    partitions = found.specs("SlurmControlPlane")[0]["partitions"]
    assert [partition["name"] for partition in partitions] == ["batch", "short", "long"]
    for left in ("line 45: ec3_destroy_interval", "line 49: configure wn", "credentials.password"):
        assert left in found.notes


def test_a_cluster_that_spans_sites_gets_wireguard():
    assert ["wireguard" in site for site in Result(RADL).specs("Site")] == [True, True]
    assert ["wireguard" in site for site in Result(TOSCA).specs("Site")] == [False]


def test_only_the_control_plane_selects_the_front_end():
    found = Result(RADL)
    [front] = [Host.model_validate(body) for body in found.manifests if body["kind"] == "Host"]
    selectors = [
        it["template"]["spec"]["hostSelector"] for it in found.specs("SluiceMachineTemplate")
    ]
    takes = [Selector.model_validate(it).matches(front.metadata.labels) for it in selectors]
    assert takes == [True, False]


def test_tosca_s_roles_inputs_and_sizes_are_taken_over():
    assert Result(TOSCA).specs("Balancer")[0]["groups"][0]["max"] == 8
    found = Result(TOSCA, workers="20")
    assert found.specs("Balancer")[0]["groups"] == [{"name": "hpc-compute", "min": 0, "max": 20}]
    flavors = found.specs("Site")[0]["machines"]["flavors"]
    sizes = [(it["size"], it["cpus"], it["memoryMiB"], it.get("diskGiB")) for it in flavors]
    assert sizes == [("t3.medium", 2, 4096, None), ("m6i.xlarge", 4, 16384, 40)]
    assert "os.distribution" in found.notes
    for inputs in ({"workers": "101"}, {"workers": "many"}, {"nodes": "1"}):
        with pytest.raises(SluiceError, match="input"):
            Result(TOSCA, **inputs)


@pytest.mark.parametrize(
    ("text", "cpus", "memory"),
    [
        (machine("cpu.count <= 8 and cpu.count >= 2 and memory.size >= 512Mi"), 2, 512),
        (machine("cpu.count > 2 and memory.size = 4g"), 3, 3815),
        (machine("CPU.Count <= 4 AND memory.size = 1.5 GiB"), 4, 1536),
        (compute({"num_cpus": 1, "mem_size": {"concat": [3, " GiB"]}}), 1, 3072),
        (compute({"num_cpus": "6", "mem_size": "2 gib"}), 6, 2048),
    ],
)
def test_bounds_and_units(text, cpus, memory):
    flavor = Result(text).flavor()
    assert (flavor["cpus"], flavor["memoryMiB"]) == (cpus, memory)


def test_an_image_that_is_given_serves_only_the_systems_without_one():
    text = RADL.replace("ost://", "one://")
    images = [site["machines"]["image"] for site in Result(text, "ost://c/mine").specs("Site")]
    assert images == ["mine", "ami-0123456789abcdef0"]
    with pytest.raises(SluiceError, match="give --image as"):
        Result(text, "mine")


def test_a_tosca_count_without_a_limit_is_a_fixed_size():
    text = re.sub("max_instances: .*", "", TOSCA).replace("min_instances: 0", "min_instances: 3")
    assert Result(text).specs("Balancer")[0]["groups"][0]["max"] == 3


def test_a_negative_limit_is_none_and_joined_files_add_up():
    text = f"""
        description a (kind = 'main') system front () system wn (ec3_max_instances = 3)
        description b (kind = 'images') include more (template = 'nfs')
        system front ({AWS}) system wn ({AWS} and ec3_max_instances = -1 and ec3_reuse_nodes = true)
    """
    found = Result(text)
    assert found.specs("Balancer")[0]["groups"][0]["max"] == importing.DEFAULT_MOST
    assert "it has no limit" in found.notes and "include more" in found.notes


@pytest.mark.parametrize(
    ("old", "new", "kinds", "note"),
    [
        ("'slurm'", "'kubernetes'", {"Site", "Host"}, "scheduler is not Slurm"),
        ("price <=", "spot = 'yes' and price <=", None, "price of system wn_aws"),
        ("cpu.count = 8", "price = 9", None, "goes by price"),
        ("aws://eu-west-1", "ost://cloud.example.org", None, "shares one quota"),
        ("aws://eu-west-1", "gce://europe", None, "add Hosts in site hpc-site"),
        ("7b0f2c1e-", "by name ", None, "the driver's network"),
    ],
)
def test_what_does_not_carry_over_is_said(old, new, kinds, note):
    found = Result(RADL.replace(old, new))
    assert note in found.notes and note not in Result(RADL).notes
    assert kinds in (None, {body["kind"] for body in found.manifests})


@pytest.mark.parametrize(
    ("before", "feature"),
    [
        ("", "ec3_templates contains 'im' and ec3_templates contains 'NAME'"),
        ("", "ec3_templates = 'im,NAME'"),
        ("description NAME (kind = 'component')", "cpu.count = 2"),
        ("include NAME_misc (template = 'clues2')", "cpu.count = 2"),
    ],
)
def test_the_templates_tell_the_scheduler(before, feature):
    recipe = f"{before}\nsystem front ({feature} and {AWS})\n"
    recipe += f"system wn (ec3_max_instances = 4 and {AWS})\ndeploy front 1"
    other = Result(recipe.replace("NAME", "nomad"))
    assert "not Slurm but 'nomad'" in other.notes and not other.specs("Cluster")
    assert Result(recipe.replace("NAME", "slurm")).specs("Cluster")


@pytest.mark.parametrize("text", [RADL, TOSCA], ids=["radl", "tosca"])
def test_untidy_files_read_like_clean_ones(text):
    untidy = text.replace("\n", " \r\n\r\n").replace(": ", ":\N{NO-BREAK SPACE}")
    capitals = re.sub(r"(?m)^ *@?[a-z_.0-9]+", lambda word: word[0].upper(), text)
    for data in (untidy.encode("utf-8-sig"), untidy.encode("utf-16"), capitals):
        assert Result(data).manifests == Result(text).manifests


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "describes no machine"),
        (b"PK\x03\x04", "archive"),
        ("#" * (model.MAX_BYTES + 1), "over 256 KiB"),
        ("system a (\nx = 'two\nlines' and\nkey = \"s3cret\")", "line 4: this is not RADL"),
        ("system a (\nkey = 's3cret'\nx = 1)", "line 3: this is not RADL"),
        ("system a (key = 's3cret' and key = 'other')", "contradict"),
        ("system a (key = 's3cret'", "close this bracket"),
        ("system a ()\n)", "line 2"),
        ("system a " + "(soft 1 " * 40, "at most 32 brackets"),
        ("".join(f"system s{n} ()" for n in range(33)), "may have 32 systems"),
        ("system a (ec3_inherit_from = system a)", "no circle"),
        (machine("ec3_if_fail = 's3cret'"), "names no system"),
        (machine("memory.size = 2048"), "with its unit"),
        (machine("memory.size = 2 s3cret"), "such as 4G"),
        (machine("cpu.count = 's3cret'"), "whole number"),
        (machine("ec3_max_instances = 0"), "more machines than its limit"),
        ("deploy a 1", "Join the files"),
        (HEAD + "a: 's3cret", "line 2"),
        (HEAD + "a: 1\nA: s3cret", "line 3: this key is there twice"),
        (HEAD + "a: !!int s3cret", "malformed"),
        (HEAD + "a: " + "[" * 40, "32 levels"),
        (HEAD + "a: &a [*a]", "aliases expanded"),
        (
            HEAD
            + "a0: &a0 [x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(20)),
            "aliases",
        ),
        (compute({"mem_size": "s3cret"}), "node a: host.mem_size: give a size"),
        (compute({"num_cpus": {"get_input": "cpus"}}), "not among"),
        (TOSCA.replace("default: 8", ""), "--input workers=VALUE"),
    ],
    ids=lambda value: "" if len(value) > 40 else None,
)
def test_a_bad_recipe_is_told_by_its_place_and_never_quoted(text, message):
    with pytest.raises(SluiceError, match=message) as caught:
        Result(text)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    "url",
    ["ost://me:s3cret@c/i", "ost://c/i?key=s3cret", "ost://s3cret:1/s3cret?x@c/i", "x://s3cret/i"],
)
def test_a_login_in_an_image_s_url_is_dropped(url):
    found = Result(f"system a (disk.0.image.url = '{url}') deploy a 1")
    assert "s3cret" not in f"{found.manifests}{found.notes}"


def test_the_command_opens_no_import_and_no_connection_and_prints_no_credential(tmp_path):
    (tmp_path / "types.yaml").write_text(HEAD)
    imports = f"- {tmp_path}/types.yaml\n  - far: http://127.0.0.1:1/types.yaml"
    (tmp_path / "a.yaml").write_text(re.sub("- custom_types: .*", imports, TOSCA))
    (tmp_path / "b.radl").write_text(RADL + "include x (template = 'types.yaml')")
    program = """
import sys
from sluice.cli import recipes
import pathlib

def watch(event, arguments):
    if event.startswith(("socket.conn", "socket.getaddr")) or "types.yaml" in str(arguments[:1]):
        print("TOUCHED", event)

sys.addaudithook(watch)
for name in ("a.yaml", "b.radl"):
    recipes.import_(pathlib.Path(name))
    print("---")
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    said = (done.stdout + done.stderr).decode()
    assert done.returncode == 0 and "TOUCHED" not in said and "never-printed" not in said
    kinds = [body["kind"] for body in yaml.safe_load_all(done.stdout) if body]
    assert kinds.count("Cluster") == 2


@hypothesis.settings(max_examples=60)
@hypothesis.given(st.data(), st.sampled_from([RADL, TOSCA]))
def test_a_damaged_recipe_gives_valid_manifests_or_an_error_and_no_credential(data, text):
    pieces = re.findall(r"'[^']*'|[-\w.:/]+|\s+|.", text)
    values = [index for index, piece in enumerate(pieces) if piece[0] in "'0123456789{["]
    odd = ["", "'", "(", ")", "-1", "0", "1.5", "9" * 400, "'é\x00'", "[]", "{}", "null", "'wn'"]
    for _ in range(data.draw(st.integers(1, 2))):
        where = data.draw(st.sampled_from(values) | st.integers(0, len(pieces) - 1))
        pieces[where] = data.draw(st.sampled_from(odd))
    try:
        found = Result("".join(pieces))
        said = f"{found.manifests}{found.notes}"
    except SluiceError as error:
        said = str(error)
    assert "never-printed" not in said


WORKER = st.tuples(st.integers(0, 3), st.integers(0, 5), st.integers(0, 4), st.integers(0, 2))


@hypothesis.settings(max_examples=40)
@hypothesis.given(st.lists(WORKER, min_size=1, max_size=5))
def test_any_web_of_fallbacks_keeps_the_limits_and_offers_every_worker(workers):
    text = f"system front ({AWS})\n"
    for index, (least, more, after, region) in enumerate(workers):
        fallback = f"w_{after}" if after < len(workers) else ""
        text += f"""system w_{index} (
            ec3_max_instances = {least + more} and ec3_if_fail = '{fallback}'
            and disk.0.image.url = 'aws://region-{region}/ami-1'
        ) deploy w_{index} {least}\n"""
    found = Result(text)
    [balancer] = found.specs("Balancer")
    quotas = sum(site["quota"]["instances"] for site in found.specs("Site"))
    assert quotas == 1 + sum(least + more for least, more, _, _ in workers)
    assert sum(group["min"] for group in balancer["groups"]) == sum(it[0] for it in workers)
    assert all(group["min"] <= group["max"] for group in balancer["groups"])
    offered = sorted(flavor for site in balancer["sites"] for flavor in site["flavors"])
    assert offered == [f"w-{index}" for index in range(len(workers))]
