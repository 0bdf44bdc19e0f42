from datetime import date

import numpy as np
import pandas
import pytest
from scipy.sparse import csr_array

import graphcf
from graphcf.errors import ConfigError

CLICKS = pandas.DataFrame(
    [(f"u{user}", f"i{item}") for user in range(20) for item in range(user + 2)],
    columns=["user", "item"],
)


@pytest.mark.slow
def test_train_without_directory_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = graphcf.train("popularity", data=CLICKS, refit=True)
    assert model.refitted
    assert set(model.user_ids) == set(CLICKS["user"])
    assert model.metrics["dataset"]["interactions"] == len(CLICKS)
    assert model.recommend("u7", 1, exclude="none")[0].score == 20
    matrix = csr_array(np.tri(4))
    model = graphcf.train("popularity", matrix, settings={"dataset.test_share": 0}, refit=True)
    assert model.recommend(0)["item"] == ["1", "2", "3"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"dataset": "demo"}, "not both"),
        ({"embedding": 0}, r"embedding\.size"),
        ({"settings": {"dataset.items_path": CLICKS}}, "got a DataFrame"),
        ({"settings": {"dataset": {"split": "time", "test_start": date.min}}}, "global_time"),
    ],
)
def test_train_rejects_invalid_argument(keywords, message):
    with pytest.raises(ConfigError, match=message):
        graphcf.train("popularity", CLICKS, **keywords)
