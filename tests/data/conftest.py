import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from graphcf.config import CONFIG_DIR
from graphcf.data.settings import DatasetSettings


@pytest.fixture(scope="session")
def dataset_settings():
    """Return a function that builds the settings of a data set in conf/dataset/, with overrides."""
    with initialize_config_dir(str(CONFIG_DIR)):
        groups = {
            path.stem: OmegaConf.to_container(compose(f"dataset/{path.stem}").dataset)
            for path in (CONFIG_DIR / "dataset").glob("*.yaml")
        }

    def build_settings(name="file", **values):
        values = {k: str(v) if k.endswith("path") else v for k, v in values.items()}
        return DatasetSettings(**groups[name] | values)

    build_settings.names = sorted(set(groups) - {"base"})
    return build_settings


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="events.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content
