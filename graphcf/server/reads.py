"""The routes that return lists and the server's state."""

from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from graphcf.server.batching import RequestBatcher
from graphcf.server.cache import get_cache_key
from graphcf.server.metrics import Metrics
from graphcf.server.schemas import (
    DEFAULT_K,
    HealthResponse,
    ListResponse,
    RecommendQuery,
    RecommendRequest,
    SimilarQuery,
)
from graphcf.server.service import Service, build_entries

_JSON = "application/json"


def add_read_routes(app: FastAPI, service: Service, metrics: Metrics) -> None:
    """Add the routes to `app`. Each list is computed without an `await`, so from one state."""
    recommender = service.recommender
    batcher = RequestBatcher(service)

    @app.get("/recommend", response_model=ListResponse)
    async def recommend_to_user(
        request: Request, query: Annotated[RecommendQuery, Query()]
    ) -> Response:
        """Return the best items for a user. The list reflects every acknowledged write."""
        body = await batcher.recommend_items(query, get_cache_key(request.scope))
        return Response(body, media_type=_JSON)

    @app.post("/recommend", response_model=ListResponse)
    async def recommend_with_filters(body: RecommendRequest) -> Response:
        """Return the best items, or the given candidates in order, for a user or a history."""
        service.apply_changes()
        options: dict[str, Any] = body.model_dump(exclude={"user", "history"})
        options["k"] = body.k or len(body.candidates or ()) or DEFAULT_K
        if body.user is None:
            recommendations = recommender.recommend_for(body.history or [], **options)
        else:
            recommendations = recommender.recommend(body.user, **options)
        is_fallback = bool(recommendations.fallback_users)
        content = service.encode_list(build_entries(recommendations), is_fallback)
        return Response(content, media_type=_JSON)

    @app.get("/similar", response_model=ListResponse)
    async def find_similar_items(
        request: Request, query: Annotated[SimilarQuery, Query()]
    ) -> Response:
        """Return the available items that are nearest to an item by cosine."""
        service.apply_changes()
        neighbors = recommender.similar(query.item, query.k)
        body = service.encode_list(build_entries(neighbors, "similar"))
        service.cache.add_body(get_cache_key(request.scope), body)
        return Response(body, media_type=_JSON)

    @app.get("/health")
    async def get_health() -> HealthResponse:
        """Return 200 if the model is loaded and the events store can be read."""
        service.apply_changes()
        return {"status": "ok", "model_version": service.model_version}

    @app.get("/metrics", response_class=PlainTextResponse)
    async def get_metrics() -> Response:
        """Return the totals of all workers, in the Prometheus text format."""
        return Response(metrics.encode_text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
