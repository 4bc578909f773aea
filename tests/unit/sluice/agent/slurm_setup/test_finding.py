"""Which Slurm and which Python a machine uses, and whether they will do."""

import itertools
import pathlib
import shutil
import subprocess
import sys

import pytest

from capi_provider.bootstrap import bootstrap_data
from sluice.agent.slurm_setup import installations, links, main, packages, paths, releases, units
from sluice.agent.slurm_setup.installations import Installation
from sluice.agent.slurm_setup.orders import Order, Refusal

NODE = Order("Compute")
RELEASES = ["22.05", "23.02", "23.11", "24.05", "24.11", "25.05", "25.11", "26.05"]


@pytest.mark.parametrize(
    "prefix", ["usr", "opt/slurm", "opt/slurm-24.11", "opt/slurm/24.11", "usr/local/slurm"]
)
def test_a_sites_slurm_is_found_in_the_usual_places(machine, prefix):
    where = machine.slurm(prefix)
    assert installations.find(NODE, machine.root) == Installation(where)


def test_a_wrapper_on_the_path_does_not_hide_the_sites_build(machine):
    machine.program("sbatch")
    where = machine.slurm("opt/slurm")
    assert installations.find(NODE, machine.root) == Installation(where)


def test_among_several_builds_only_current_or_the_named_one_is_taken(machine):
    old, new = machine.slurm("opt/slurm/23.11"), machine.slurm("opt/slurm/24.11")
    with pytest.raises(Refusal, match="Name one in slurmPrefix"):
        installations.find(NODE, machine.root)
    assert installations.find(Order("Compute", prefix=str(old)), machine.root).prefix == old
    (new.parent / "current").symlink_to(new)
    assert installations.find(NODE, machine.root).prefix.name == "current"
    with pytest.raises(Refusal, match="Correct slurmPrefix"):
        installations.find(Order("Compute", prefix="/nowhere"))


def test_the_configuration_folder_is_read_from_slurms_library(machine):
    slurm = Installation(machine.slurm("opt/slurm"))
    assert slurm.config_dir(NODE) == slurm.prefix / "etc"
    library = machine.write("libslurm.so", "\0/run/slurm/conf/slurm.conf\0/site/etc/slurm.conf\0")
    machine.says("ldd", f"\tlibslurmfull.so => {library} (0x7f)\n")
    assert slurm.config_dir(NODE) == pathlib.Path("/site/etc")
    assert slurm.config_dir(Order("Compute", config_dir="/named")) == pathlib.Path("/named")


def test_the_chosen_slurm_comes_before_another_but_not_before_a_wrapper(machine, monkeypatch):
    slurm = Installation(machine.slurm("opt/slurm"))
    wrapper = machine.program("usr/local/bin/sbatch")
    machine.program("usr/local/sbin/slurmd").write_bytes(b"\x7fELF of another release")
    local = machine.root / "usr/local"
    monkeypatch.setattr(links, "_LOCAL", local)
    monkeypatch.setattr(paths, "SYSTEM_PATH", f"{local}/sbin:{local}/bin")
    monkeypatch.setattr(paths, "COMMANDS", str(machine.root / "commands"))
    monkeypatch.setattr(paths, "SLURM_PREFIX", str(machine.root / "prefix"))
    links.make(slurm)
    wanted = [wrapper, slurm.program("slurmd"), slurm.program("slurmctld"), sys.executable]
    for name, program in zip(("sbatch", "slurmd", "slurmctld", "python3"), wanted, strict=True):
        found = shutil.which(name, path=f"{paths.COMMANDS}:{paths.SYSTEM_PATH}")
        assert pathlib.Path(found).samefile(program)


def test_no_package_is_mixed_into_a_sites_build(machine):
    prefix = machine.slurm("opt/slurm")
    (prefix / "sbin/slurmd").unlink()
    with pytest.raises(Refusal, match="has no slurmd"):
        main.check(Installation(prefix), NODE)


def test_a_slurm_without_dynamic_nodes_is_refused_before_anything_else_runs(machine):
    with pytest.raises(Refusal, match=r"is 21\.08, which has no dynamic nodes\. Install 22\.05"):
        main.check(Installation(machine.slurm("opt/slurm", "21.08.5")), NODE)
    assert machine.calls() == ["slurmd -V"]


def accepts(role, own, serving):
    try:
        releases.check(releases.parse(f"slurm {own}.1"), Order(role, version=f"{serving}.3"))
    except Refusal:
        return False
    return True


def test_a_node_may_be_two_releases_behind_or_three_behind_24_11_and_later_but_never_ahead():
    for (i, node), (j, controller) in itertools.product(enumerate(RELEASES), repeat=2):
        wanted = 0 <= j - i <= (3 if controller >= "24.11" else 2)
        assert accepts("Compute", node, controller) == wanted, (node, controller)
        assert accepts("Controller", controller, node) == wanted, (node, controller)


@pytest.mark.parametrize(
    ("tool", "plan", "lost"),
    [
        ("apt-get", "Remv slurm-smd [24.11.1-1]\nInst slurmd (22.05.8-4 [amd64])\n", "slurm-smd"),
        ("apt-get", "Inst slurm-client [23.02.1-1] (24.11.5-4 [amd64])\n", "slurm-client"),
        ("dnf", "Downgrading:\n slurm x86_64 22.05.9-1.el9 epel\nTransaction Summary", "slurm"),
        ("dnf", "     replacing  slurm-ohpc.x86_64 23.11\nTransaction Summary", "slurm-ohpc"),
    ],
)
def test_an_install_that_would_remove_or_replace_a_package_is_refused(machine, tool, plan, lost):
    machine.says(tool, plan)
    with pytest.raises(Refusal, match=f"would remove or replace {lost}"):
        packages.check(["slurmd"], NODE)
    tried = [call for call in machine.calls() if " install " in call]
    assert tried and all("--simulate" in call or "--assumeno" in call for call in tried)


@pytest.mark.parametrize(
    ("tool", "plan"),
    [
        ("apt-get", "Inst libc6 [2.35-1] (2.35-2)\nInst slurmd (21.08.5-2ubuntu1 Ubuntu:22.04)\n"),
        ("dnf", "Installing:\n slurm-slurmd  x86_64  21.08.8-2.el8  epel\nTransaction Summary"),
    ],
)
def test_the_release_that_a_repository_offers_is_known_before_the_install(machine, tool, plan):
    machine.says(tool, plan)
    assert packages.check(["slurmd"], NODE) == (21, 8)


def test_a_node_for_pods_is_refused_where_no_repository_has_apptainer(machine):
    machine.says("apt-get", "", 100)
    with pytest.raises(Refusal, match=r"lacks apptainer.*set apptainer to Optional"):
        packages.check(["apptainer"], NODE)


@pytest.mark.parametrize(("release", "flags"), [((22, 5), "-D -s"), ((24, 11), "--systemd")])
def test_a_build_without_units_gets_one_until_cleaning(machine, release, flags):
    program = machine.slurm("opt/slurm") / "sbin/slurmd"
    units.provide(program, releases.Release(*release))
    unit = machine.root / "units/slurmd.service"
    assert f"ExecStart={program} {flags} $SLURMD_OPTIONS\n" in unit.read_text()
    assert machine.undo() == ["Removed /units/slurmd.service", "Removed /units"]


@pytest.mark.parametrize(("prefix", "kept"), [("usr", True), ("opt/slurm", False)])
def test_a_unit_is_kept_only_if_it_runs_the_chosen_program(machine, prefix, kept):
    packaged = machine.slurm("usr") / "sbin/slurmd"
    machine.says("systemctl", f"{{ path={packaged} ; argv[]={packaged} -D $SLURMD_OPTIONS ; }}")
    units.provide(machine.slurm(prefix) / "sbin/slurmd", releases.Release(24, 11))
    assert (machine.root / "units/slurmd.service").exists() != kept


@pytest.mark.parametrize(
    ("versions", "named", "chosen"),
    [
        ({"python3": 9, "python3.12": 12}, "", "python3"),
        ({"python3": 6, "python3.9": 9, "python3.11": 11}, "", "python3.11"),
        ({"python3": 9, "own": 12}, "own", "own"),
        ({"python3": 9, "own": 6}, "own", None),
        ({"python3": 6}, "", None),
    ],
)
def test_the_python_is_python3_or_the_newest_or_the_named_one(machine, versions, named, chosen):
    for name, minor in versions.items():
        machine.program(name, f'test "$3" != -c || exit {int(minor < 9)}; echo {name}')
    for tool in ("cat", "seq"):
        (machine.root / "usr/bin" / tool).symlink_to(shutil.which(tool, path="/usr/bin:/bin"))
    machine.write("python", named)
    source = pathlib.Path(bootstrap_data.__file__).with_name("data") / "slurm-setup.sh"
    script = machine.write("fake-setup.sh", source.read_text())
    done = subprocess.run(["/bin/sh", script, "Compute"], capture_output=True, text=True)
    assert done.stdout.strip() == (chosen or "")
    assert ("has no Python 3.9 or later" in done.stderr) == bool(done.returncode) == (not chosen)


def test_the_setup_program_carries_all_that_it_imports(tmp_path):
    (tmp_path / "setup.pyz").write_bytes(bootstrap_data.setup_program())
    script = f"import sys; sys.path[:0] = ['setup.pyz']; import {main.__name__} as m; print(m)"
    loaded = subprocess.check_output([sys.executable, "-I", "-S", "-c", script], cwd=tmp_path)
    assert b"setup.pyz" in loaded
