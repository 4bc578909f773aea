"""A slurm.conf that was in the way, and links, are as before after cleaning."""

import pytest

from capi_provider.bootstrap import conf
from sluice.agent.slurm_setup import main, undoing
from sluice.agent.slurm_setup.orders import Order
from tests.unit.builders import plane_spec

PACKAGED = "ClusterName=packaged\n"


@pytest.fixture
def packaged(machine, monkeypatch):
    file = machine.write("etc/slurm/slurm.conf", PACKAGED)
    monkeypatch.setattr(main, "_CONFIG", file.parent)
    return file


def sluices():
    site = conf.Site("hpc", "/state", [conf.Controller("head", "10.0.0.1")])
    return conf.render(plane_spec(), site)["slurm.conf"]


@pytest.mark.parametrize("original", [PACKAGED, sluices()], ids=["packaged", "copied"])
def test_a_local_slurm_conf_does_not_hide_the_configless_one(machine, packaged, original):
    packaged.write_text(original)
    main.clear_configuration(packaged.parent, Order("Compute"))
    assert not packaged.exists()
    assert machine.undo() == ["Put back /etc/slurm/slurm.conf"]
    assert machine.undo() == []
    assert (packaged.read_text(), list(packaged.parent.iterdir())) == (original, [packaged])


def test_a_controllers_commands_read_the_bridges_file_from_their_own_folder(machine, packaged):
    own = machine.write("opt/slurm/etc/slurm.conf", "ClusterName=site\n")
    main.clear_configuration(own.parent, Order("Controller"))
    packaged.write_text(sluices())
    assert own.read_text() == sluices()
    assert len(machine.undo()) == 4
    assert (packaged.read_text(), own.read_text()) == (PACKAGED, "ClusterName=site\n")


def test_what_the_admin_wrote_meanwhile_stays_and_nothing_is_lost(machine, packaged):
    for pushed in ("ClusterName=first\n", "ClusterName=second\n"):
        main.clear_configuration(packaged.parent, Order("Compute"))
        packaged.write_text(pushed)
        assert all(line.startswith("Left ") for line in machine.undo())
    texts = [file.read_text() for file in sorted(packaged.parent.iterdir())]
    assert texts == ["ClusterName=second\n", PACKAGED, "ClusterName=first\n"]


def test_a_bootstrap_that_ended_before_the_change_leaves_nothing_to_undo(machine, packaged):
    undoing.vacate(packaged)
    packaged.with_name("slurm.conf.before-sluice").rename(packaged)
    assert (machine.undo(), packaged.read_text()) == ([], PACKAGED)


def test_links_take_only_free_names_and_only_unchanged_ones_go(machine):
    folder = machine.write("usr/local/bin/sbatch", "the site's wrapper").parent
    undoing.link(machine.root / "opt/slurm/bin", folder, ["sbatch", "sinfo", "srun"])
    (folder / "sinfo").unlink()
    (folder / "sinfo").symlink_to("/elsewhere")
    assert machine.undo() == ["Removed /usr/local/bin/srun"]
    assert sorted(item.name for item in folder.iterdir()) == ["sbatch", "sinfo"]
