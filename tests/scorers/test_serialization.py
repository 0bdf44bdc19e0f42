import json
import subprocess
import sys
from dataclasses import dataclass, field

import numpy as np
import pytest
import safetensors.numpy
from scipy.sparse import csr_array

import graphcf.scorers
from graphcf.errors import ArtifactError
from graphcf.scorers import ItemWeights, Scorer
from graphcf.scorers.registry import find_scorer_class
from graphcf.scorers.serialization import decode_value, encode_value

WEIGHTS = np.arange(9, dtype=np.float32).reshape(3, 3)


@dataclass(frozen=True)
class Layer:
    weights: np.ndarray
    activation: str = "relu"


@dataclass(frozen=True)
class Wrapper(Scorer):
    base: Scorer
    layers: tuple[Layer, ...] = ()
    payload: object = None
    cache: dict = field(default_factory=dict, init=False)

    @property
    def item_count(self):
        return self.base.item_count

    def compute_scores(self, queries):
        return self.base.compute_scores(queries)


def round_trip(value):
    arrays = {}
    text = json.dumps(encode_value(value, "scorer", arrays), allow_nan=False)
    return decode_value(json.loads(text), safetensors.numpy.load(safetensors.numpy.save(arrays)))


@pytest.mark.parametrize(
    "value",
    [None, True, 2**70, 0.1, -np.inf, "é", np.float32(0.1), (), ("a", (1, None)), {"type": [1]}],
)
def test_plain_value_round_trip(value):
    actual = round_trip(Wrapper(ItemWeights(WEIGHTS), payload=value)).payload
    assert actual == value
    assert type(actual) is type(value)


def test_nested_scorer_and_dataclass_round_trip():
    scorer = Wrapper(
        Wrapper(ItemWeights(csr_array(WEIGHTS))), (Layer(WEIGHTS.T), Layer(WEIGHTS > 3))
    )
    scorer.cache["key"] = object()
    actual = round_trip(scorer)
    np.testing.assert_array_equal(actual.base.base.weights.toarray(), WEIGHTS, strict=True)
    np.testing.assert_array_equal(actual.layers[0].weights, WEIGHTS.T, strict=True)
    np.testing.assert_array_equal(actual.layers[1].weights, WEIGHTS > 3, strict=True)
    assert actual.cache == {}


@pytest.mark.parametrize("payload", [{1, 2}, np.array(["a"]), {1: 2}, Layer(WEIGHTS)])
def test_unstorable_value_is_rejected_when_encoded(payload):
    with pytest.raises(TypeError, match=r"scorer\.payload|annotation"):
        encode_value(Wrapper(ItemWeights(WEIGHTS), payload=payload), "scorer", {})


def test_new_module_in_package_is_found_by_stored_name(tmp_path, monkeypatch):
    (tmp_path / "constant_score.py").write_text(
        "from graphcf.scorers import Scorer\nclass ConstantScore(Scorer): ...\n"
    )
    (tmp_path / "broken.py").write_text("raise ImportError('an unrelated module was imported')\n")
    monkeypatch.setattr(graphcf.scorers, "__path__", [*graphcf.scorers.__path__, str(tmp_path)])
    assert find_scorer_class("ConstantScore").__module__ == "graphcf.scorers.constant_score"


def test_stored_name_cannot_import_external_module():
    with pytest.raises(ArtifactError, match="Import the module"):
        find_scorer_class("tabnanny.NannyNag")
    assert "tabnanny" not in sys.modules


def test_class_saved_from_main_module_is_found():
    assert find_scorer_class("__main__.Wrapper") is Wrapper


@pytest.mark.slow
def test_search_of_every_module_does_not_import_torch():
    code = (
        "import sys; from graphcf.scorers.registry import find_scorer_class\n"
        "try: find_scorer_class('Absent')\n"
        "except ValueError as error: print(error, 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.endswith("Upgrade graphcf. False\n")
