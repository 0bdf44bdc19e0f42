"""GF-CF (Shen et al., 2021): a linear graph filter plus an ideal low-pass filter."""

import numpy as np
from pydantic import NonNegativeFloat
from scipy.sparse import csr_array

from graphcf.data.matrices import compute_column_degrees
from graphcf.data.split import Split
from graphcf.ops.svd import compute_randomized_svd, normalize_by_degree
from graphcf.runtime.memory import require_memory
from graphcf.runtime.run import Run
from graphcf.scorers import ItemWeights
from graphcf.settings import Settings

_PEAK_BYTES_PER_ENTRY = 80  # of U and V, during the SVD


class GFCFSettings(Settings):
    """The `model` group of `gfcf`."""

    low_pass_weight: NonNegativeFloat


def fit(split: Split, settings: GFCFSettings, run: Run) -> ItemWeights:
    """Return W = R̃ᵀR̃ + α D^−½ V Vᵀ D^½, with R̃ the normalized matrix and D the item degrees."""
    rank = run.settings.embedding.size
    required_bytes = _PEAK_BYTES_PER_ENTRY * sum(split.train.shape) * rank
    require_memory(required_bytes, "GF-CF", "Lower embedding.size.")
    normalized = normalize_by_degree(split.train)
    with run.timer.time_stage("SVD"):
        # The spectrum is flat, so the leading vectors need oversampling and many iterations.
        rng = np.random.default_rng(run.settings.seed)
        item_factors = compute_randomized_svd(normalized, 2 * rank, rng, iterations=10)[2][:, :rank]
    degrees = np.maximum(compute_column_degrees(split.train), 1)
    sqrt_degrees = np.sqrt(degrees.astype(np.float32))[:, None]
    low_rank = np.stack(
        [settings.low_pass_weight * item_factors / sqrt_degrees, item_factors * sqrt_degrees]
    )
    return ItemWeights(csr_array(normalized.T), second_factor=normalized, low_rank=low_rank)
