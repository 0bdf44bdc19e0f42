"""Job names, core reservation and the split cache."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array

from graphcf.config import compose_config
from graphcf.data.events import Events
from graphcf.data.split import Split
from graphcf.runtime.threads import count_parallel_jobs, get_usable_cpus
from graphcf.sweeps import split_cache
from graphcf.sweeps.cores import reserve_cores
from graphcf.sweeps.job_status import JobStatusStore
from graphcf.sweeps.names import build_job_name

INDICES = np.array([0, 1], np.int32)
MINIMAL_SPLIT = Split(Events(INDICES, INDICES, ["007", "é"], ["a", "b\0"]), np.zeros(2, np.int8))
FULL_SPLIT = Split(
    replace(
        MINIMAL_SPLIT.events,
        values=np.array([np.nan, 2]),
        timestamps=np.array([0.1, 2]),
        types=np.array([1, 0], np.int16),
        type_names=("cart", "view"),
        value_kind="quantity",
        has_dates=True,
    ),
    np.array([0, 2], np.int8),
    method="global_time",
    titles=["A", ""],
    genres=[("x", "y"), ()],
    counts={"rows": np.int64(2)},
    target_type=0,
    test_end=np.nextafter(2.0, 3.0),
    filtered=csr_array(np.eye(2, dtype=np.float32)),
)


def assert_identical(actual, expected):
    if is_dataclass(expected):
        for field in fields(expected):
            assert_identical(getattr(actual, field.name), getattr(expected, field.name))
    elif isinstance(expected, csr_array):
        assert_identical(actual.toarray(), expected.toarray())
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, strict=True)
    else:
        assert actual == expected


@pytest.fixture(scope="module")
def dataset_settings():
    return compose_config(["model=popularity"]).dataset


@pytest.mark.parametrize("split", [MINIMAL_SPLIT, FULL_SPLIT])
def test_split_cache_loads_once_and_round_trips(dataset_settings, split, tmp_path, monkeypatch):
    splits = [split]
    monkeypatch.setattr(split_cache, "load_split", lambda _: splits.pop())
    assert split_cache.load_cached_split(tmp_path, dataset_settings) is split
    assert_identical(split_cache.load_cached_split(tmp_path, dataset_settings), split)


def test_split_cache_rejects_pickled_array(dataset_settings, tmp_path, monkeypatch):
    monkeypatch.setattr(split_cache, "load_split", lambda _: MINIMAL_SPLIT)
    split_cache.load_cached_split(tmp_path, dataset_settings)
    (path,) = tmp_path.glob("*.npz")
    np.savez(path, split=np.array([{}], object))
    with pytest.raises(ValueError, match="allow_pickle"):
        split_cache.load_cached_split(tmp_path, dataset_settings)


def test_status_store_rejects_existing_scratch_directory(tmp_path):
    with pytest.raises(FileExistsError):
        JobStatusStore(tmp_path)


def test_job_names_are_unique_path_components():
    values = ["a/b", "a_b", "a b", "../..", "x" * 300, "x" * 301, "é"]
    names = [build_job_name(overrides) for overrides in ["", *(f"p={value}" for value in values)]]
    assert len(set(names)) == len(names)
    assert all(0 < len(name) < 180 and Path(name).name == name for name in names)


@pytest.mark.parametrize("thread_count", [1, min(2, len(get_usable_cpus()))])
def test_concurrent_jobs_stay_within_core_count(thread_count, tmp_path):
    running_jobs = set()
    concurrency_samples = []
    lock = threading.Lock()

    def run_job(number):
        with reserve_cores(tmp_path, thread_count):
            with lock:
                running_jobs.add(number)
                concurrency_samples.append(len(running_jobs))
            time.sleep(0.1)
            running_jobs.remove(number)

    job_count = count_parallel_jobs(thread_count) + 3
    with ThreadPoolExecutor(job_count) as pool:
        list(pool.map(run_job, range(job_count)))
    assert 1 <= max(concurrency_samples) <= count_parallel_jobs(thread_count)
