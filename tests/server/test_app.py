"""The HTTP interface, in this process."""

import asyncio
from contextlib import ExitStack

import httpx2
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from graphcf import ConfigError
from graphcf.data.live.store import EventStore
from graphcf.server.access import ApiKeys
from graphcf.server.app import create_app
from graphcf.server.cache import ResponseCache
from graphcf.server.metrics import Metrics
from graphcf.server.service import Service
from tests.server.helpers import build_model

EVENT = {"user": "alice", "item": "e"}
JSON = {"content-type": "application/json"}


@pytest.fixture
def create_client(tmp_path):
    """Return a function that starts one more application on the same store."""
    path = tmp_path / "events.sqlite"
    EventStore(path, create=True).close()
    with ExitStack() as stack:

        def start_client(**keys):
            app = create_app(Service(build_model(), path), ApiKeys(**keys), Metrics())
            return stack.enter_context(TestClient(app, "http://127.0.0.1"))

        yield start_client


@pytest.fixture(name="client")
def start_default_client(create_client):
    return create_client()


def get_items(client, user="alice"):
    return "".join(x["item"] for x in client.get(f"/recommend?user={user}").json()["items"])


def test_response_format(client):
    assert client.get("/recommend?user=alice&k=1").json() == {
        "items": [{"item": "b", "score": 5, "title": "B"}],
        "fallback": False,
        "model_version": "worked-00000000",
    }
    assert client.get("/recommend?user=nobody").json()["fallback"] is True
    assert client.post("/recommend", json={}).json()["fallback"] is True
    assert client.get("/recommend?user=nobody&fallback=false").status_code == 404
    ranked = client.post("/recommend", json={"history": ["a"], "candidates": [7, "c"]}).json()
    assert [(x["item"], x["score"]) for x in ranked["items"]] == [("c", 4), ("7", None)]
    assert "no item vectors" in client.get("/similar?item=a").json()["detail"]


def test_concurrent_requests_get_their_own_lists(client):
    queries = ["user=alice", "user=bob", "user=alice", "user=nobody", "user=carol&k=2"]
    queries += ["user=nobody&fallback=false", "user=bob&fallback=false", "user=bob&category=no"]

    async def send_requests():
        transport = httpx2.ASGITransport(client.app)
        async with httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1") as other:
            return await asyncio.gather(*(other.get(f"/recommend?{x}") for x in queries))

    responses = client.portal.call(send_requests)
    assert [x.status_code for x in responses] == [200, 200, 200, 200, 200, 404, 200, 404]
    for query, response in zip(queries, responses, strict=True):
        assert response.json() == client.get(f"/recommend?{query}&uncached={id(response)}").json()


def test_every_worker_reflects_every_write(create_client):
    writer = create_client()
    reader = create_client()
    assert get_items(reader) == get_items(reader) == "bcdef"
    for expected in ({"accepted": 1, "duplicates": 0}, {"accepted": 0, "duplicates": 1}):
        assert writer.post("/events", json={"events": [EVENT | {"id": 1}]}).json() == expected
    assert get_items(reader) == get_items(writer) == "fbcd"
    response = writer.post("/items", json={"items": [{"item": "f", "available": False, "x": 1}]})
    assert response.json() == {"accepted": 1, "ignored_fields": ["x"]}
    assert get_items(reader) == get_items(create_client()) == "bcd"
    assert writer.delete("/users?user=alice").json() == {"erased_events": 1}
    for other in (reader, writer, create_client()):
        assert other.get("/recommend?user=alice").json() == other.get("/recommend?user=x").json()


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/recommend", {"user": "alice", "k": 1001}),
        ("/recommend", {"user": "a" * 257}),
        ("/recommend", {"history": ["a"] * 1001}),
        ("/recommend", {"block": ["a"] * 10_001}),
        ("/recommend", {"user": "alice", "history": []}),
        ("/recommend", {"user": "alice", "alow": []}),
        ("/events", {"events": [EVENT] * 1001}),
        ("/events", {"events": [EVENT, EVENT | {"user": True}]}),
        ("/events", {"events": [EVENT, EVENT | {"timestamp": 1.7e12}]}),
        ("/events", {"events": [EVENT, EVENT | {"timestamp": "soon"}]}),
        ("/events", {"events": [EVENT, EVENT | {"type": "wishlist"}]}),
        ("/items", {"items": [{"item": "b", "available": False}, {"item": "c", "x": {}}]}),
    ],
)
def test_invalid_request_stores_nothing(client, path, body):
    response = client.post(path, json=body)
    assert response.status_code == 422
    assert len(response.text) < 500
    assert get_items(client) == "bcdef"


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("/events", r'{"events": [{"user": "\ud800", "item": "a"}]}'),
        ("/events", '{"events": [{"user": "u", "item": "a", "value": NaN}]}'),
        ("/events", "[" * 100_000),
        ("/items", r'{"items": [{"item": "a", "\ud800": 1}]}'),
        ("/items", r'{"items": [{"item": "a", "x": ["\ud800"]}]}'),
    ],
    ids=range(5),
)
def test_malformed_json_is_client_error(client, path, content):
    assert client.post(path, content=content, headers=JSON).status_code in (400, 422)


def test_body_limit(client):
    assert client.post("/events", content=b" " * (2**20 + 1), headers=JSON).status_code == 413
    chunks = (b" " * 2**16 for _ in range(17))
    assert client.post("/events", content=chunks, headers=JSON).status_code == 413


def test_full_store_fails_writes_only(client):
    connection = client.app.routes.state.writer.store._connection
    connection.execute("PRAGMA max_page_count = 1")
    response = client.post("/events", json={"events": [EVENT] * 1000})
    assert response.status_code == 503
    assert "full" in response.json()["detail"]
    assert get_items(client) == "bcdef"
    connection.execute("PRAGMA max_page_count = 1000")
    assert client.post("/events", json={"events": [EVENT] * 1000}).json()["accepted"] == 1000


def test_deleted_store_acknowledges_nothing(client, tmp_path):
    (tmp_path / "events.sqlite").unlink()
    assert client.post("/events", json={"events": [EVENT]}).status_code == 503
    assert get_items(client) == "bcdef"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "127.0.0.1.example"])
def test_non_loopback_host_requires_api_key(host):
    for environment in ({}, {"GRAPHCF_API_KEY": " "}, {"GRAPHCF_WRITE_KEY": "w"}):
        with pytest.raises(ConfigError, match="GRAPHCF_API_KEY"):
            ApiKeys.from_environment(environment, host)
    assert ApiKeys.from_environment({"GRAPHCF_API_KEY": "r"}, host).api_key == b"r"


@pytest.mark.parametrize(
    ("keys", "key", "read_status", "write_status"),
    [
        ({"api_key": b"r"}, "r", 200, 200),
        ({"api_key": b"r"}, "", 401, 401),
        ({"api_key": b"r", "write_key": b"w"}, "r", 200, 403),
        ({"api_key": b"r", "write_key": b"w"}, "w", 200, 200),
        ({"api_key": b"r", "write_key": b"w"}, "x", 401, 401),
        ({"write_key": b"w"}, "", 200, 401),
    ],
)
def test_api_keys(create_client, keys, key, read_status, write_status):
    client = create_client(**keys)
    client.get("/recommend?user=alice", headers={"x-api-key": "r"})  # the next one is cached
    client.headers["authorization"] = f"Bearer {key}".strip()
    assert client.get("/recommend?user=alice").status_code == read_status
    assert client.get("/metrics").status_code == read_status
    assert client.post("/events", json={"events": []}).status_code == write_status
    assert client.post("/items", json={"items": []}).status_code == write_status
    assert client.delete("/users?user=bob").status_code == write_status
    assert client.get("/health").status_code == 200


def test_keyless_server_rejects_browser_requests(client):
    assert client.get("/recommend?user=alice", headers={"host": "shop.example"}).status_code == 403
    assert client.get("/recommend?user=alice", headers={"host": "[::1]:80"}).status_code == 200
    form_headers = {"content-type": "text/plain"}
    assert client.post("/events", content='{"events": []}', headers=form_headers).status_code == 422


def test_metrics_count_requests(client):
    client.post("/events", json={"events": [EVENT, EVENT]})
    for path in ("/recommend?user=alice", "/recommend?user=alice", "/recommend", "/absent"):
        client.get(path)
    families = text_string_to_metric_families(client.get("/metrics").text)
    values = {(x.name, *x.labels.values()): x.value for family in families for x in family.samples}
    assert values["graphcf_requests_total", "/recommend", "2xx"] == 2
    assert values["graphcf_requests_total", "other", "4xx"] == 1
    assert values["graphcf_request_seconds_count", "/recommend"] == 3
    assert (values["graphcf_events_total",], values["graphcf_cache_hits_total",]) == (2, 1)


def test_cache_evicts_oldest_response():
    cache = ResponseCache(max_bytes=2500)
    for name in "abc":
        cache.add_body((name, b""), bytes(800))
    assert [cache.get_body((name, b"")) is None for name in "abc"] == [True, False, False]
