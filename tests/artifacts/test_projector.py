import json

import numpy as np
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.projector.projector_plugin import ProjectorPlugin
from werkzeug.test import Client

from graphcf.artifacts import projector
from graphcf.artifacts.projector import write_projector


def read_projector(directory):
    """Return the vectors and label rows that TensorBoard's projector plug-in serves."""
    apps = ProjectorPlugin(TBContext(logdir=str(directory))).get_plugin_apps()

    def get_response(route):
        return Client(apps[route]).get("/?run=.&name=items").data

    shape = json.loads(get_response("/info"))["embeddings"][0]["tensorShape"]
    rows = [line.split("\t") for line in get_response("/metadata").decode().splitlines()]
    return np.frombuffer(get_response("/tensor"), np.float32).reshape(shape), rows


def test_projector_serves_nonzero_vectors_with_labels(tmp_path):
    vectors = np.array([[1, 2], [0, 0], [3, -0.5], [4, 5]], np.float32)
    titles = ["Amélie\tor\r\nnot\u2028so", "Unlearned", "", '"Quoted']
    genres = [("Comedy", "Ro\nmance"), ("Drama",), (), ("War",)]
    write_projector(tmp_path, vectors, ["007", "b", "c\td", " "], titles, genres)
    actual_vectors, rows = read_projector(tmp_path)
    np.testing.assert_array_equal(actual_vectors, vectors[[0, 2, 3]])
    assert rows == [
        ["title", "id", "first genre", "genres"],
        ["Amélie or not so", "007", "Comedy", "Comedy, Ro mance"],
        ["c d", "c d", "-", "-"],
        ['"Quoted', "-", "War", "War"],
    ]


def test_item_limit_keeps_most_popular_items(tmp_path, monkeypatch):
    monkeypatch.setattr(projector, "MAX_ITEMS", 2)
    vectors = np.arange(1, 9, dtype=np.float32).reshape(4, 2)
    write_projector(tmp_path, vectors, list("abcd"), None, None, np.array([1, 7, 2, 9]))
    actual_vectors, rows = read_projector(tmp_path)
    np.testing.assert_array_equal(actual_vectors, vectors[[3, 1]])
    assert rows == [["title", "id"], ["d", "d"], ["b", "b"]]
