"""Prometheus metrics, in memory that forked processes share."""

import mmap
from bisect import bisect_left
from collections.abc import Iterator

import numpy as np
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, InfoMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

COUNTERS = {
    "events": "Events that were stored.",
    "duplicate_events": "Events that were skipped because their id was stored.",
    "cache_hits": "Lists that were served from the response cache.",
    "model_reloads": "Retrained models that replaced the served one.",
    "rejected_models": "Changed models that could not be loaded.",
    "worker_restarts": "Workers that exited unexpectedly and were replaced.",
}
_PATHS = ("/recommend", "/similar", "/events", "/items", "/users", "/health", "/metrics", "other")
_BUCKET_SECONDS = (0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.5, 2, np.inf)
_STATUS_CLASSES = ("2xx", "3xx", "4xx", "5xx")
# A path's values: the count of each bucket, the count of each status class, and the total seconds.
_PATH_WIDTH = len(_BUCKET_SECONDS) + len(_STATUS_CLASSES) + 1
_PATH_OFFSETS = {path: index * _PATH_WIDTH for index, path in enumerate(_PATHS)}
_COUNTER_OFFSETS = {name: len(_PATHS) * _PATH_WIDTH + index for index, name in enumerate(COUNTERS)}
_SLOT_WIDTH = len(_PATHS) * _PATH_WIDTH + len(COUNTERS)


class Metrics(Collector):
    """Totals over `slot_count` slots. Each process writes a slot of its own, so none needs a lock.

    Attributes:
        model_version: The version that this process serves.
    """

    def __init__(self, slot_count: int = 1) -> None:
        self.model_version = ""
        self._memory = mmap.mmap(-1, slot_count * _SLOT_WIDTH * 8)
        self.select_slot(0)

    def select_slot(self, slot: int) -> None:
        """Write to `slot` from now on. It keeps the counts of an earlier process."""
        self._values = memoryview(self._memory).cast("d")[slot * _SLOT_WIDTH :]

    def add_count(self, name: str, count: int = 1) -> None:
        """Increase the counter `name`, one of `COUNTERS`."""
        self._values[_COUNTER_OFFSETS[name]] += count

    def record_request(self, path: str, status: int, seconds: float) -> None:
        """Count one response."""
        offset = _PATH_OFFSETS.get(path, _PATH_OFFSETS["other"])
        self._values[offset + bisect_left(_BUCKET_SECONDS, seconds)] += 1
        self._values[offset + len(_BUCKET_SECONDS) + status // 100 - 2] += 1
        self._values[offset + _PATH_WIDTH - 1] += seconds

    def encode_text(self) -> bytes:
        """Return all metrics in the Prometheus text format."""
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        totals = np.frombuffer(self._memory).reshape(-1, _SLOT_WIDTH).sum(axis=0)
        requests = CounterMetricFamily("graphcf_requests", "Responses.", labels=["path", "status"])
        durations = HistogramMetricFamily(
            "graphcf_request_seconds", "The time in the handler.", labels=["path"]
        )
        bounds = list(map(floatToGoString, _BUCKET_SECONDS))
        for path, offset in _PATH_OFFSETS.items():
            values = totals[offset : offset + _PATH_WIDTH]
            buckets = list(zip(bounds, values[: len(bounds)].cumsum(), strict=True))
            durations.add_metric([path], buckets, values[-1])
            for status_class, count in zip(_STATUS_CLASSES, values[len(bounds) : -1], strict=True):
                requests.add_metric([path, status_class], count)
        yield requests
        yield durations
        for name, description in COUNTERS.items():
            yield CounterMetricFamily(
                f"graphcf_{name}", description, totals[_COUNTER_OFFSETS[name]]
            )
        yield InfoMetricFamily("graphcf_model", "The model.", {"version": self.model_version})
