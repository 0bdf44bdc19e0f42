"""`graphcf serve` as a process on 127.0.0.1."""

import csv
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from threading import Event

import httpx2
import psutil
import pytest
from typer.testing import CliRunner

import graphcf
from graphcf.cli.main import app
from tests.server.helpers import generate_shop

pytestmark = pytest.mark.slow
END = int(generate_shop()[0]["timestamp"].max())


@contextmanager
def start_server(run, *options):
    command = [sys.executable, "-m", "graphcf", "serve", run, "--port", "0", *options]
    environment = {name: x for name, x in os.environ.items() if not name.startswith("GRAPHCF_")}
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True, env=environment
    ) as process:
        try:
            line = process.stderr.readline()
            url = re.search(r"http://127\.0\.0\.1:\d+", line)
            assert url, line + process.stderr.read()
            with httpx2.Client(base_url=url[0], timeout=120, trust_env=False) as client:
                yield process, client
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition, timeout=90):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def get_scores(client, **request):
    items = client.post("/recommend", json=request).raise_for_status().json()["items"]
    return {entry["item"]: entry["score"] for entry in items}


def test_http_python_and_command_line_agree(get_shop_run, tmp_path):
    run = shutil.copytree(get_shop_run("auto"), tmp_path / "run")
    model = graphcf.load(run)
    user = model.servable_user_ids[0]
    new_item = generate_shop()[1].iloc[0].to_dict() | {"item": "new"}
    category = new_item["genres"].split("|")[0]
    events = [{"user": x, "item": "new", "timestamp": END + 60} for x in (user, "new-user")]
    items = [new_item, {"item": model.recommend(user)[0].item, "available": False}]
    model.add_items(items)
    model.add_events(events)
    model.save(tmp_path / "saved")
    first, second = model.item_ids[:2]
    cases = [
        ({"user": user, "k": 20}, f"--user {user} -k 20"),
        ({"user": "new-user", "exclude": "none"}, "--user new-user --exclude none"),
        ({"user": "unknown"}, "--user unknown"),
        ({"user": user, "categories": [category]}, f"--user {user} --category '{category}'"),
        ({"user": user, "max_per_category": 1}, f"--user {user} --max-per-category 1 --explain"),
        ({"history": [first], "block": [second]}, f"--history {first} --block {second}"),
    ]
    with start_server(run, "--workers", "2") as (process, client):
        client.post("/items", json={"items": items}).raise_for_status()
        client.post("/events", json={"events": events}).raise_for_status()
        client.headers["connection"] = "close"  # any worker may answer
        for request, arguments in cases:
            options = {name: x for name, x in request.items() if name != "user"}
            if "user" in request:
                expected = model.recommend(request["user"], fallback=True, **options)
            else:
                expected = model.recommend_for(**options)
            scores = get_scores(client, **request)
            result = CliRunner().invoke(app, f"recommend {tmp_path}/saved --fallback {arguments}")
            rows = list(csv.DictReader(result.stdout.splitlines()))
            assert list(scores) == [row["item"] for row in rows] == expected["item"] != []
            assert list(scores.values()) == pytest.approx(expected["score"], abs=1e-4)
            assert [float(row["score"]) for row in rows] == pytest.approx(expected["score"])
        neighbors = client.get("/similar?item=new").json()["items"]
        assert [entry["item"] for entry in neighbors] == model.similar("new")["similar"]

        workers = psutil.Process(process.pid).children()
        assert len(workers) == 2
        assert not any("torch" in x.path for worker in workers for x in worker.memory_maps())
        for worker in workers:
            worker.kill()
        assert list(get_scores(client, user=user)) == model.recommend(user)["item"]
        process.terminate()
        assert process.wait(60) == 0
    assert [path.name for path in run.glob("events.sqlite*")] == ["events.sqlite"]


def test_reload_under_load_counts_each_event_once(get_shop_run, shop_directory, tmp_path):
    """The score of `trending` is the number of events at the latest time, so a miscount shows."""
    link = tmp_path / "current"
    link.symlink_to(shutil.copytree(get_shop_run("trending"), tmp_path / "old"))
    erased_user = graphcf.load(link).user_ids[-1]
    stop = Event()

    def send_requests(url):
        with httpx2.Client(base_url=url, timeout=120, trust_env=False) as client:
            for event_count in count(1):
                event = {"user": f"visitor-{event_count}", "item": "new", "timestamp": END}
                client.post("/events", json={"events": [event]}).raise_for_status()
                assert get_scores(client, candidates=["new"])["new"] == pytest.approx(event_count)
                if stop.wait(0.05):
                    return event_count

    with start_server(link, "--workers", "2") as (process, client), ThreadPoolExecutor() as pool:
        traffic = pool.submit(send_requests, client.base_url)
        try:
            old_version = client.get("/health").json()["model_version"]
            client.delete("/users", params={"user": erased_user}).raise_for_status()
            (link / "model/arrays.safetensors").write_bytes(b"corrupt")
            wait_until(lambda: "rejected_models_total 1" in client.get("/metrics").text)
            assert client.get("/health").json()["model_version"] == old_version

            settings = {"dataset.events_store": tmp_path / "current.events.sqlite", "refit": True}
            log = shop_directory / "events.csv"
            retrained = graphcf.train("trending", log, folder=tmp_path / "new", settings=settings)
            assert "new" in retrained.item_ids
            for path in (tmp_path / "new").rglob("*.*"):
                assert f'"{erased_user}"'.encode() not in path.read_bytes()
            (tmp_path / "next").symlink_to(tmp_path / "new")
            (tmp_path / "next").replace(link)
            wait_until(lambda: client.get("/health").json()["model_version"] != old_version)
            time.sleep(0.5)
        finally:
            stop.set()
        event_count = traffic.result()
        os.killpg(process.pid, signal.SIGKILL)

    with start_server(link) as (process, client):
        assert get_scores(client, candidates=["new"])["new"] == pytest.approx(event_count)
        (worker,) = psutil.Process(process.pid).children()
        process.kill()
        wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
