"""Ranking concurrent requests together, which costs a fraction of ranking them one by one."""

import asyncio
from collections import defaultdict
from typing import NamedTuple

from graphcf.server.cache import CacheKey
from graphcf.server.schemas import RecommendQuery
from graphcf.server.service import Service, build_entries


class _PendingRequest(NamedTuple):
    query: RecommendQuery
    cache_key: CacheKey
    body: "asyncio.Future[bytes]"


class RequestBatcher:
    """Collects the requests of one iteration of the event loop, so a lone one does not wait."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._batches: dict[str, list[_PendingRequest]] = defaultdict(list)

    async def recommend_items(self, query: RecommendQuery, cache_key: CacheKey) -> bytes:
        """Return the JSON of the list for `query`, and cache it under `cache_key`."""
        loop = asyncio.get_running_loop()
        # Without the fallback, one unknown user would fail the whole batch.
        batch_key = query.model_dump_json(exclude={"user"} if query.fallback else None)
        if batch_key not in self._batches:
            loop.call_soon(self._answer_batch, batch_key)
        request = _PendingRequest(query, cache_key, loop.create_future())
        self._batches[batch_key].append(request)
        return await request.body

    def _answer_batch(self, batch_key: str) -> None:
        requests = [x for x in self._batches.pop(batch_key) if not x.body.cancelled()]
        try:
            bodies = self._compute_bodies([request.query for request in requests])
        except Exception as error:
            for request in requests:
                request.body.set_exception(error)
            return
        for request in requests:
            self._service.cache.add_body(request.cache_key, bodies[request.query.user])
            request.body.set_result(bodies[request.query.user])

    def _compute_bodies(self, queries: list[RecommendQuery]) -> dict[str, bytes]:
        self._service.apply_changes()
        user_ids = [query.user for query in queries]
        options = queries[0].model_dump(exclude={"user", "category"})
        recommendations = self._service.recommender.recommend(
            user_ids, categories=queries[0].category or None, **options
        )
        entries_by_user = defaultdict(list)
        for id_, entry in zip(recommendations["user"], build_entries(recommendations), strict=True):
            entries_by_user[id_].append(entry)
        fallback_users = set(recommendations.fallback_users)
        encode_list = self._service.encode_list
        return {id_: encode_list(entries_by_user[id_], id_ in fallback_users) for id_ in user_ids}
