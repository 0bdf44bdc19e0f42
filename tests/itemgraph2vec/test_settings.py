import sys

import pytest

from graphcf.config import CONFIG_DIR, compose_config
from graphcf.errors import UserError


@pytest.fixture(autouse=True)
def hide_optional_packages(monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim", None)
    monkeypatch.setitem(sys.modules, "pecanpy", None)


@pytest.mark.parametrize(
    ("override", "expected_command"),
    [
        ("model.skipgram.engine=gensim", "conda install -c conda-forge gensim"),
        ("model.skipgram.workers=2", "conda install -c conda-forge gensim"),
        ("model.skipgram.workers=all", "conda install -c conda-forge gensim"),
        ("model.walker=pecanpy", "pip install '.[pecanpy]'"),
    ],
)
def test_missing_package_fails_at_config_validation(override, expected_command):
    with pytest.raises(UserError) as error_info:
        compose_config(["model=item_graph2vec", override])
    (message,) = str(error_info.value).splitlines()
    assert f"{override} requires" in message
    assert expected_command in message


@pytest.mark.slow
@pytest.mark.parametrize("model", sorted(path.stem for path in CONFIG_DIR.glob("model/*.yaml")))
def test_defaults_require_no_optional_package(model):
    assert compose_config([f"model={model}"]).model_name == model


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("model.q=0", "model.q"),
        ("model.walk_length=10001", "model.walk_length"),
        ("model.graph.item_power=0.5", "Set model.graph.keep"),
        ("model.walks_per_item=1000000000000", "Lower model.walks_per_item"),
    ],
)
def test_invalid_setting_is_rejected(override, expected_message, fit_model, planted_split):
    with pytest.raises(UserError, match=expected_message):
        fit_model("item_graph2vec", planted_split, override)
