"""Models that earlier releases saved. saved_models/write_fixtures.py wrote them."""

import json
import shutil
from pathlib import Path

import pytest

import graphcf
from graphcf.artifacts.model_store import DESCRIPTION_FILE, load_model
from graphcf.scorers.stored_candidates import StoredCandidates

FIXTURE_DIRECTORY = Path(__file__).parent / "saved_models"


@pytest.mark.parametrize("format_version", [1, 2])
@pytest.mark.parametrize("model_name", ["itemknn", "lora_ncl_plus"])
def test_released_format_gives_its_recorded_results(tmp_path, format_version, model_name):
    fixture = FIXTURE_DIRECTORY / f"format{format_version}" / model_name
    assert json.loads((fixture / DESCRIPTION_FILE).read_text())["format"] == format_version
    has_candidates = isinstance(load_model(fixture).scorer, StoredCandidates)
    assert has_candidates == ((format_version, model_name) == (2, "lora_ncl_plus"))
    shutil.copytree(fixture, tmp_path / "model")
    graphcf.load(tmp_path / "model").save(tmp_path / "model")
    for model in (graphcf.load(fixture), graphcf.load(tmp_path / "model")):
        for case in json.loads(fixture.with_suffix(".json").read_text()):
            actual = getattr(model, case["method"])(**case["arguments"])
            assert actual.to_dict() == case["expected"]
