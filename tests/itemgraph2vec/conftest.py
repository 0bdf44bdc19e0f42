import os
from importlib.util import find_spec
from pathlib import Path

import pytest
from scipy.sparse import csr_array

from experiments.common import DEFAULT_PEERS_PYTHON
from experiments.item_graph2vec.peer_engines import use_peer_engines
from graphcf.config import compose_config
from graphcf.data.split import Split
from graphcf.data.synthetic import synthetic_split
from graphcf.runtime.run import Run
from graphcf.runtime.threads import use_threads


@pytest.fixture(scope="session")
def planted_split():
    return synthetic_split(600, 120, 6000)


@pytest.fixture
def build_split():
    """Return a function from a matrix to a split that has only training data."""

    def build_training_split(matrix):
        train = csr_array(matrix, dtype="float32")
        empty = csr_array(train.shape, dtype="float32")
        user_ids = [str(user) for user in range(train.shape[0])]
        item_ids = [str(item) for item in range(train.shape[1])]
        return Split.from_matrices(train, empty, empty, user_ids, item_ids)

    return build_training_split


@pytest.fixture
def fit_model():
    """Return a function that fits a model at d = 16, and returns its scorer and run."""

    def fit_with_overrides(model, split, *overrides):
        config = compose_config([f"model={model}", "embedding=d16", *overrides])
        run = Run(config.run)
        with use_threads(config.run.threads):
            return config.fit(split, config.model, run), run

    return fit_with_overrides


def provide_package(package):
    """Use `package` in this process if it is installed, else in the peers' environment."""
    if find_spec(package):
        yield
        return
    python = Path(os.environ.get("GRAPHCF_PEERS_PYTHON", DEFAULT_PEERS_PYTHON))
    if not python.exists():
        pytest.skip(f"requires {package}: run `make peers`, or set GRAPHCF_PEERS_PYTHON")
    with use_peer_engines(python):
        yield


@pytest.fixture
def gensim_package():
    yield from provide_package("gensim")


@pytest.fixture
def pecanpy_package():
    yield from provide_package("pecanpy")
