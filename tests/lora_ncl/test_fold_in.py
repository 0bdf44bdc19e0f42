import numpy as np

from graphcf.data.synthetic import synthetic_split
from lora_ncl.training.fold_in import fit_history_embeddings


def test_history_embeddings_equal_ridge_solution():
    train = synthetic_split(150, 100, 2500).train
    users = np.random.default_rng(0).standard_normal((150, 4), np.float32)
    users[:, 3] = 0
    histories = train.toarray() / np.sqrt(train.sum(axis=1, dtype=np.float64))[:, None]
    expected = np.linalg.solve(histories.T @ histories + np.eye(100), histories.T @ users)
    np.testing.assert_allclose(fit_history_embeddings(train, users), expected, atol=2e-3)
