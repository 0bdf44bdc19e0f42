"""Item-based nearest neighbors (Deshpande and Karypis, 2004), by cosine with shrinkage."""

from pydantic import NonNegativeFloat, PositiveInt

from graphcf.baselines.half_life import HalfLifeSettings
from graphcf.data.split import Split
from graphcf.ops.cooccurrence import find_top_cooccurrences
from graphcf.runtime.memory import require_memory
from graphcf.runtime.run import Run
from graphcf.scorers import ItemWeights, Scorer

_BYTES_PER_NEIGHBOR = 56


class ItemKNNSettings(HalfLifeSettings):
    """The `model` group of `itemknn`."""

    neighbours: PositiveInt
    shrinkage: NonNegativeFloat


def fit(split: Split, settings: ItemKNNSettings, run: Run) -> Scorer:
    """Return each item's nearest neighbors by |users of both| / (√(n_i n_j) + shrinkage)."""
    settings.check_dates(split)
    neighbor_count = min(settings.neighbours, split.item_count)
    required_bytes = _BYTES_PER_NEIGHBOR * split.item_count * neighbor_count
    require_memory(required_bytes, "Item kNN", "Lower model.neighbours.")
    with run.timer.time_stage("Finding neighbors"):
        similarities, _ = find_top_cooccurrences(split.train, neighbor_count, settings.shrinkage)
    return settings.apply_decay(ItemWeights(similarities))
