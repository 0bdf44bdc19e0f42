"""Buy again: a user's own items by their time-decayed frequency, and then the trending items."""

from pydantic import PositiveFloat

from graphcf.baselines.trending import build_trending_scorer
from graphcf.data.split import Split
from graphcf.runtime.run import Run
from graphcf.scorers.personal_frequency import PersonalFrequency
from graphcf.settings import Settings

FREQUENCY_HALF_LIFE_DAYS = 90.0  # of the baseline that every run prints


class PersonalFrequencySettings(Settings):
    """The `model` group of `personal_frequency`."""

    half_life_days: PositiveFloat | None


def fit(split: Split, settings: PersonalFrequencySettings, run: Run) -> PersonalFrequency:
    """Return the personal-frequency scorer of `split`."""
    return build_frequency_scorer(split, settings.half_life_days)


def build_frequency_scorer(
    split: Split, half_life_days: float | None = FREQUENCY_HALF_LIFE_DAYS
) -> PersonalFrequency:
    """Return the scorer. If the events of `split` have no dates, nothing decays."""
    trending_scores = build_trending_scorer(split).bias
    other_scores = trending_scores / trending_scores.max() - 1
    return PersonalFrequency(other_scores, half_life_days if split.events.has_dates else None)
