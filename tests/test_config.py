import pytest
from hydra import compose, initialize_config_dir

from graphcf.config import CONFIG_DIR, compose_config, compose_default_settings
from graphcf.errors import ConfigError

MODELS = sorted(path.stem for path in (CONFIG_DIR / "model").glob("*.yaml"))
TUNED = sorted((path.parent.name, path.stem) for path in (CONFIG_DIR / "tuned").glob("*/*.yaml"))
MISSPELLING_MESSAGE = r"model\.temprature: no such setting; did you mean model\.temperature"


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_model_config_composes(model):
    assert compose_config([f"model={model}"]).model_name == model


@pytest.mark.slow
@pytest.mark.parametrize(("model", "dataset"), TUNED)
def test_tuned_config_differs_from_defaults(model, dataset):
    tuned = compose_default_settings(model, dataset)
    untuned = compose_default_settings(model, "file")
    assert tuned["dataset.name"] == dataset
    assert any(tuned[key] != untuned[key] for key in untuned if not key.startswith("dataset."))
    compose_config([f"model={model}", f"dataset={dataset}"])


@pytest.mark.slow
def test_overrides_take_precedence_over_tuned_config():
    config = compose_config(["model=ncl", "dataset=yelp", "model.alpha=2", "embedding.size=96"])
    assert (config.model.temperature, config.model.alpha) == (0.05, 2)
    assert config.run.embedding.size == 96


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.temprature=0.2", MISSPELLING_MESSAGE),
        ("+model.temprature=0.2", MISSPELLING_MESSAGE),
        ("+trainer.typo=1", r"trainer\.typo: no such setting"),
        ("+sead=1", "sead: no such setting"),
        ("model=nlc", "nlc"),
        ("model.temperature=0", r"model\.temperature=0: .*greater"),
        ("model.layers=1", "structure_layer"),
        ("model.gamma=101", "model.gamma=101"),
        ("model.init=sdv", "'svd'"),
        ("trainer.batch_size=0", r"trainer\.batch_size=0: .*greater than 0, or .*'auto'"),
        ("trainer.learning_rate=nan", "trainer.learning_rate"),
        ("embedding.size=0", "embedding.size=0"),
        ("seed=-1", "seed=-1"),
        ("seed=(", r"seed=\(: write key=value"),
        ("seed=${absent}", "seed: .*absent"),
        ("model._target_=no.such.fit", "cannot be imported"),
    ],
)
def test_invalid_override_error_names_key(override, message):
    with pytest.raises(ConfigError, match=message):
        compose_config(["model=lora_ncl", override])


def test_default_settings_of_external_model_omit_model_keys():
    defaults = compose_default_settings("not in conf", "not in conf")
    assert defaults["dataset.name"] == "file"
    assert not [key for key in defaults if key.startswith("model.")]


def test_compose_preserves_caller_hydra_state(tmp_path):
    (tmp_path / "caller.yaml").write_text("answer: 42")
    with initialize_config_dir(str(tmp_path)):
        assert compose_config(["model=ease"]).model_name == "ease"
        assert compose("caller").answer == 42
