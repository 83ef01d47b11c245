"""What the node counts as it works. No label holds anything that a sender wrote."""

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)
OUTCOMES = Counter(
    "hilum_job_outcomes", "Jobs that have ended.", ["route", "status"], registry=REGISTRY
)
STAGE_SECONDS = Histogram(
    "hilum_stage_seconds",
    "The time of each stage of a job that gave a result.",
    ["route", "stage"],
    buckets=(0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 300),
    registry=REGISTRY,
)
