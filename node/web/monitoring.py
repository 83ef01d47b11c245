"""`/health` and `/metrics`."""

from collections.abc import Iterator

from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from node.metrics import REGISTRY
from node.state import NodeState


class Monitoring(Collector):
    def __init__(self, state: NodeState) -> None:
        self._state = state

    async def health(self, _: Request) -> Response:
        """In the event loop itself: every other thread may be waiting for a stuck disk."""
        health = self._state.health()
        return JSONResponse(health, 200 if health["status"] == "ok" else 503)

    def metrics(self, _: Request) -> Response:
        return Response(generate_latest(self), media_type=CONTENT_TYPE_LATEST)

    def collect(self) -> Iterator[Metric]:
        state = self._state
        yield from REGISTRY.collect()
        yield GaugeMetricFamily(
            "hilum_healthy", "1 if /health is.", state.health()["status"] == "ok"
        )
        yield GaugeMetricFamily(
            "hilum_disk_free_bytes", "In the data folder.", state.spool.free_bytes()
        )
        queue = GaugeMetricFamily("hilum_queue_depth", "Unfinished jobs.", labels=["status"])
        for status, count in state.queue().items():
            queue.add_metric([status], count)
        unsent = GaugeMetricFamily("hilum_undelivered", "Objects.", labels=["peer", "status"])
        oldest = GaugeMetricFamily(
            "hilum_oldest_undelivered_seconds", "The oldest pending result's age.", labels=["peer"]
        )
        for peer, owed in state.owed().items():
            oldest.add_metric([peer], owed.oldest_seconds)
            for status, count in owed.counts.items():
                unsent.add_metric([peer, status], count)
        yield from (queue, unsent, oldest)
