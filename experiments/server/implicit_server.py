"""The peer: implicit's ALS behind plain FastAPI and uvicorn. It runs in the peers' environment."""

import argparse

import numpy as np
import uvicorn
from fastapi import FastAPI
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

FACTOR_COUNT = 64


def create_app(path: str) -> FastAPI:
    """Return the application for the pairs and ids in the .npz file `path`."""
    data = np.load(path)
    item_ids = data["item_ids"].tolist()
    user_indices = {id_: index for index, id_ in enumerate(data["user_ids"].tolist())}
    layout = np.ones(len(data["indices"]), np.float32), data["indices"], data["indptr"]
    matrix = csr_matrix(layout, (len(user_indices), len(item_ids)))
    # Only serving is timed, so the factors keep their random initial values.
    model = AlternatingLeastSquares(FACTOR_COUNT, iterations=0, num_threads=1, random_state=0)
    model.fit(matrix, show_progress=False)
    app = FastAPI()

    @app.get("/recommend")
    async def recommend_items(user: str, k: int = 10) -> dict:  # async: no thread pool, so faster
        index = user_indices[user]
        items, scores = model.recommend(index, matrix[index], N=k)
        entries = zip(items.tolist(), scores.tolist(), strict=True)
        return {"items": [{"item": item_ids[item], "score": score} for item, score in entries]}

    @app.get("/health")
    async def get_health() -> dict:
        return {}

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--port", type=int, required=True)
    arguments = parser.parse_args()
    threadpool_limits(1)
    app = create_app(arguments.path)
    uvicorn.run(app, host="127.0.0.1", port=arguments.port, access_log=False, log_level="warning")
