"""The optional time decay of the item-item baselines."""

from pydantic import PositiveFloat

from graphcf.data.split import Split
from graphcf.errors import ConfigError
from graphcf.scorers import ItemWeights, Scorer
from graphcf.scorers.time_decay import TimeDecay
from graphcf.settings import Settings


class HalfLifeSettings(Settings):
    """Base class of the settings of a model whose queries can decay."""

    half_life_days: PositiveFloat | None

    def check_dates(self, split: Split) -> None:
        """Raise `ConfigError` if a half-life is set and the events of `split` have no dates."""
        if self.half_life_days and not split.events.has_dates:
            raise ConfigError(
                f"model.half_life_days={self.half_life_days:g} requires events with dates. "
                "Set dataset.time_column, or model.half_life_days=null."
            )

    def apply_decay(self, item_weights: ItemWeights) -> Scorer:
        """Return `item_weights`, with decayed queries if a half-life is set."""
        return TimeDecay(item_weights, self.half_life_days) if self.half_life_days else item_weights
