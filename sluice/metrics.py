"""The metrics that both processes keep. No label's values grow with the number of objects."""

from prometheus_client import Counter, Gauge, Histogram

LEADER = Gauge("sluice_leader", "1 in the process that acts, and 0 in a standby.")
API_REQUESTS = Counter(
    "sluice_api_requests", "Requests to API servers. Code 0 is no answer.", ["method", "code"]
)
QUEUE_DEPTH = Gauge("sluice_queue_depth", "Keys that wait for a reconcile.", ["queue"])
RECONCILES = Counter("sluice_reconciles", "Reconciles that have ended.", ["queue", "result"])
RECONCILE_SECONDS = Histogram(
    "sluice_reconcile_seconds",
    "How long reconciles took.",
    ["queue"],
    buckets=(0.01, 0.05, 0.25, 1, 5, 30, 120, 900),
)
STALENESS = Gauge("sluice_cache_staleness_seconds", "How long a watch has been silent, or 0.")
WATCH_RESTARTS = Counter("sluice_watch_restarts", "Times that all watches were started afresh.")
