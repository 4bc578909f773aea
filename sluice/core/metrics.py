"""Every metric. No label has a value for each Host, Node or pod, so the series stay few."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

Readings = Mapping[tuple[str, ...], float]


class Census(Collector):
    """A gauge that is worked out at each scrape, so that it never tells of what is gone."""

    def __init__(self, name: str, documentation: str, labels: Sequence[str]) -> None:
        self._name, self._documentation, self._labels = name, documentation, labels
        self._read: Callable[[], Readings] = dict
        REGISTRY.register(self)

    def follow(self, read: Callable[[], Readings]) -> None:
        self._read = read

    def collect(self) -> Iterator[GaugeMetricFamily]:
        family = GaugeMetricFamily(self._name, self._documentation, labels=self._labels)
        for values, reading in self._read().items():
            family.add_metric(values, reading)
        yield family


LEADER = Gauge("sluice_leader", "1 in the process that acts, and 0 in a standby.", ["component"])
API_REQUESTS = Counter(
    "sluice_api_requests", "Requests to API servers. Code 0 is no answer.", ["method", "code"]
)
STALENESS = Gauge("sluice_cache_staleness_seconds", "How long a watch has been silent, or 0.")
WATCH_RESTARTS = Counter("sluice_watch_restarts", "Times that a watch was started afresh.")
QUEUE_DEPTH = Gauge("sluice_queue_depth", "Keys that wait for a reconcile.", ["queue"])
RECONCILES = Counter("sluice_reconciles", "Reconciles that have ended.", ["queue", "result"])
RECONCILE_SECONDS = Histogram(
    "sluice_reconcile_seconds",
    "How long reconciles took.",
    ["queue"],
    buckets=(0.01, 0.05, 0.25, 1, 5, 30, 120, 900),
)

HOSTS = Census("sluice_hosts", "Hosts in each phase.", ["phase"])
UNREADY_HOSTS = Census("sluice_hosts_not_ready", "Hosts whose Ready is False.", ["reason"])
MOVES = Census("sluice_moves", "Moves that are under way.", ["phase"])
NODE_FAULTS = Census(
    "sluice_slurm_node_faults", "Slurm nodes that need a person.", ["cluster", "reason"]
)
MOVES_ENDED = Counter("sluice_moves_ended", "Moves that have ended.", ["phase"])

PODS = Census("sluice_pods", "Pods that are meant for Slurm.", ["bridge", "phase"])
BRIDGE_UP = Census("sluice_bridge_up", "Whether the bridge answers.", ["bridge"])
SLURM_UP = Census("sluice_slurm_up", "Whether Slurm answers, through the bridge.", ["bridge"])
CERTIFICATE_ENDS = Census(
    "sluice_certificate_expiry_timestamp_seconds",
    "When a certificate ends. The kubelet port's is 0 until the cluster has signed it.",
    ["certificate", "bridge"],
)
