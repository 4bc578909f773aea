"""Prints the EC2 prices that Apache Libcloud ships, as a table for hack/fit_models.py."""

import csv
import re
import statistics
import sys

from libcloud import pricing
from libcloud.compute.constants.ec2_instance_types import INSTANCE_TYPES

_REGIONS = ("us-east-1", "us-east-2", "us-west-2")


def main() -> None:
    prices = pricing.get_pricing("compute", "ec2_linux")
    table = csv.writer(sys.stdout)
    table.writerow(["name", "vcpus", "memory_gib", "gpus", "gpu_memory_gib", "price"])
    for name, size in sorted(INSTANCE_TYPES.items()):
        extra = size["extra"]
        # These regions charge alike, but each has gaps and strays in the data.
        quotes = [quote for region in _REGIONS if (quote := prices.get(name, {}).get(region))]
        # Other accelerators are priced in but not listed, and a t type has only part of a CPU.
        if quotes and not re.match(r"(inf|trn|f|vt|dl|t)\d|mac", name):
            gpu_memory = re.match(r"\d*", extra.get("gpuMemory", ""))
            shape = extra["vcpu"], size["ram"] / 1024, extra.get("gpu", 0)
            table.writerow([name, *shape, gpu_memory and gpu_memory[0], statistics.median(quotes)])


if __name__ == "__main__":
    main()
