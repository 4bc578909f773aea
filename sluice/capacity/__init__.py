"""What would Sluice gain a site, and how many nodes should it buy? See docs/capacity.md."""

from sluice.capacity.answers import Answer
from sluice.capacity.assessing import assess
from sluice.capacity.reading import Site, read
from sluice.capacity.reporting import report

__all__ = ["Answer", "Site", "assess", "read", "report"]
