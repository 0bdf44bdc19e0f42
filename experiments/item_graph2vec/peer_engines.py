"""Run graphcf's gensim and PecanPy engines in the peers' environment, where both are installed.

Inside `use_peer_engines`, a call of either engine is executed by the peers' interpreter, which runs
this module as a script. It must therefore import on Python 3.11, without graphcf.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from scipy.sparse import csr_array

from itemgraph2vec.skipgram.gensim_engine import train_with_gensim
from itemgraph2vec.skipgram.interface import SkipGramParameters, SkipGramWeights
from itemgraph2vec.walks.pecanpy_engine import sample_pecanpy_walks


@contextmanager
def use_peer_engines(python: Path) -> Iterator[None]:
    """Forward the calls of both optional engines to the interpreter `python`."""
    with (
        patch("itemgraph2vec.dependencies.find_spec"),
        patch("itemgraph2vec.skipgram.training.train_with_gensim", partial(_call_gensim, python)),
        patch("itemgraph2vec.trainer.sample_pecanpy_walks", partial(_call_pecanpy, python)),
    ):
        yield


def _call_gensim(python, corpus, item_counts, parameters, advance_progress):
    sequences = [sequence for _ in range(parameters.epoch_count) for sequence in corpus()]
    arrays = {
        "tokens": np.concatenate(sequences),
        "lengths": [len(sequence) for sequence in sequences],
        "item_counts": item_counts,
    }
    return SkipGramWeights(**_call_peer(python, "gensim", arrays, parameters._asdict()))


def _serve_gensim(arrays, options):
    parameters = SkipGramParameters(**options)
    sequences = np.split(arrays["tokens"], np.cumsum(arrays["lengths"])[:-1])
    epoch_size = len(sequences) // parameters.epoch_count
    epochs = (sequences[start:][:epoch_size] for start in range(0, len(sequences), epoch_size))
    weights = train_with_gensim(
        partial(next, epochs), arrays["item_counts"], parameters, lambda _: None
    )
    return weights._asdict()


def _call_pecanpy(python, adjacency, p, q, roots, walk_length, seed, advance_progress):
    arrays = {name: getattr(adjacency, name) for name in ("data", "indices", "indptr")}
    options = {"p": p, "q": q, "walk_length": walk_length, "seed": seed}
    return _call_peer(python, "pecanpy", arrays | {"roots": roots}, options)["walks"]


def _serve_pecanpy(arrays, options):
    adjacency = csr_array((arrays["data"], arrays["indices"], arrays["indptr"]))
    walks = sample_pecanpy_walks(
        adjacency, roots=arrays["roots"], advance_progress=lambda _: None, **options
    )
    return {"walks": walks}


def _call_peer(python, engine, arrays, options):
    with TemporaryDirectory() as directory:
        np.savez(Path(directory, "input.npz"), **arrays)
        command = [Path(python).absolute(), "-m", __name__, engine, directory, json.dumps(options)]
        subprocess.run(command, cwd=Path(__file__).resolve().parents[2], check=True)
        with np.load(Path(directory, "output.npz")) as output:
            return dict(output)


def run_peer_engines() -> None:
    """Serve one call: the arguments are the engine, the exchange directory and JSON options."""
    engine, directory, options = sys.argv[1:]
    serve_call = {"gensim": _serve_gensim, "pecanpy": _serve_pecanpy}[engine]
    output = serve_call(np.load(Path(directory, "input.npz")), json.loads(options))
    np.savez(Path(directory, "output.npz"), **output)


if __name__ == "__main__":
    run_peer_engines()
