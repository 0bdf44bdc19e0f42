from functools import cache

import pytest

import graphcf
from tests.server.helpers import generate_shop

QUICK_SETTINGS = {
    "auto": {
        "model.temporal.windows": 2,
        "model.temporal.queries": 300,
        "model.temporal.new_candidates": 48,
        "model.temporal.graph_epochs": 0,
    },
    "lora_ncl_plus": {"embedding": "d16", "model.steps_per_epoch": 5, "trainer.max_epochs": 2},
    "next_item": {"embedding": "d16", "trainer.max_epochs": 1},
}


@pytest.fixture(scope="session")
def shop_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shop")
    for frame, name in zip(generate_shop(), ("events.csv", "items.csv"), strict=True):
        frame.to_csv(directory / name, index=False)
    return directory


@pytest.fixture(scope="session")
def get_shop_run(shop_directory):
    """Return a function from a model's name to its run on the shop, which is trained once."""

    @cache
    def train_model(name):
        settings = {"dataset.items_path": shop_directory / "items.csv", "refit": True}
        settings |= QUICK_SETTINGS.get(name, {})
        run = shop_directory / name
        graphcf.train(name, shop_directory / "events.csv", folder=run, settings=settings)
        return run

    return train_model
