"""The installed Debian packages, to be compared with a feed of CVEs."""

from __future__ import annotations

import re

from profiler import values
from profiler.machines import Machine
from profiler.values import Json

_FIELD = re.compile(r"^(Package|Status|Source|Version): *(.*?) *$", re.MULTILINE)
_SOURCE = re.compile(r"(\S+)(?: \((\S+)\))?")


def installed(machine: Machine) -> Json:
    """Each package is its name and version, and those of its source."""
    # The usual name is a link, which may be absolute.
    name = "usr/lib/os-release" if machine.has("usr/lib/os-release") else "etc/os-release"
    release = {key: text.strip("\"'") for key, text in machine.fields(name, "=").items()}
    if release.get("ID") != "debian":
        raise values.Absent("Sluice reads only Debian's feed, and this machine is not Debian")
    packages = []
    for paragraph in re.split(r"\n\s*\n", machine.text("var/lib/dpkg/status")):
        fields = dict(_FIELD.findall(paragraph))
        if fields.get("Status", "").endswith(" installed"):
            package, version = fields["Package"], fields["Version"]
            source = _SOURCE.fullmatch(fields.get("Source", ""))
            origin = (source[1], source[2] or version) if source else (package, version)
            packages.append([package, version, *origin])
    if not packages:
        raise ValueError("/var/lib/dpkg/status lists no package")
    return values.measured({"suite": release.get("VERSION_CODENAME", "sid"), "packages": packages})
