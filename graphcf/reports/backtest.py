"""Means over the cutoffs of a backtest: splits that differ only in their time windows."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from graphcf.reports.comparison import Comparison, Row, build_competition_key, build_title
from graphcf.reports.runs import (
    MetricSummary,
    SeedGroup,
    build_group_key,
    group_by,
    summarize_values,
)

_WINDOW_KEY = re.compile(r"dataset\.(valid|test)_(start|end|days)")


@dataclass(frozen=True, eq=False)
class CutoffGroup(SeedGroup):
    """One seed group for each cutoff. Every cutoff has the same weight."""

    groups: list[SeedGroup]

    @property
    def seed_count(self) -> int:
        """The minimum number of seeds at a cutoff."""
        return min(group.seed_count for group in self.groups)

    def summarize_metric(self, name: str) -> MetricSummary | None:
        """Return the summary over cutoffs of the means over seeds."""
        summaries = [group.summarize_metric(name) for group in self.groups]
        return summarize_values([summary.mean if summary else None for summary in summaries])


def find_backtests(comparisons: Sequence[Comparison]) -> list[list[Comparison]]:
    """Return each set of two or more temporal splits that differ in their windows alone."""
    temporal_comparisons = [
        comparison
        for comparison in comparisons
        if comparison.rows[0].group.runs[0].metrics["dataset"].get("split") == "global_time"
    ]
    candidates = group_by(
        temporal_comparisons,
        lambda comparison: build_group_key(_select_settings(comparison, is_window=False)),
    )

    def count_windows(members: list[Comparison]) -> int:
        return len({build_group_key(_select_settings(each, is_window=True)) for each in members})

    # Two splits with equal window settings are on different data, and must not be averaged.
    return [members for members in candidates if 1 < count_windows(members) == len(members)]


def average_backtests(
    backtests: Sequence[Sequence[Comparison]], by: Sequence[str]
) -> list[Comparison]:
    """Return a table of means over cutoffs for each of `backtests`."""
    configs = [_select_settings(members[0], is_window=False) for members in backtests]
    return [
        _average_cutoffs(members, build_title(config, configs), by)
        for members, config in zip(backtests, configs, strict=True)
    ]


def _select_settings(comparison: Comparison, is_window: bool) -> dict[str, Any]:
    """Return the `dataset` settings that define the windows, or all the others."""
    return {
        key: value
        for key, value in comparison.rows[0].group.config.items()
        if key.startswith("dataset.") and bool(_WINDOW_KEY.fullmatch(key)) == is_window
    }


def _average_cutoffs(
    comparisons: Sequence[Comparison], title: str, by: Sequence[str]
) -> Comparison:
    """Each cutoff selects its best row: a later validation window may hold earlier test data."""
    cutoff_count = len(comparisons)
    all_rows = [row for comparison in comparisons for row in comparison.rows]

    def match_rows(rows: list[Row], get_key: Callable[[SeedGroup], Hashable]) -> list[list[Row]]:
        """Return the sets of `rows` with equal keys that have one row at each cutoff."""
        return [
            matches
            for matches in group_by(rows, lambda row: get_key(row.group))
            if len(matches) == len({row.group.runs[0].split for row in matches}) == cutoff_count
        ]

    def merge_rows(matches: list[Row], details: str, is_best: bool) -> Row:
        groups = [row.group for row in matches]
        runs = [run for group in groups for run in group.runs]
        return Row(CutoffGroup(runs, groups), details, is_best)

    same_settings = match_rows(all_rows, lambda g: build_group_key(g.runs[0].training_settings))
    best_rows = [row for row in all_rows if row.is_best]
    mean_rows = []
    for matches in same_settings:
        details = max((row.details for row in matches), key=len)
        mean_rows.append(merge_rows(matches, details, all(row.is_best for row in matches)))
    for matches in match_rows(best_rows, lambda group: build_competition_key(group, by)):
        if matches not in same_settings:
            common_terms = [
                term
                for term in matches[0].details.split()
                if all(term in row.details.split() for row in matches)
            ]
            details = " ".join([*common_terms, "(best at each cutoff)"])
            mean_rows.append(merge_rows(matches, details, True))
    mean_rows.sort(key=lambda row: -row.group.validation_score)

    notes = ["Mean ± standard deviation over cutoffs."]
    if len(same_settings) * cutoff_count < len(all_rows):
        notes.append("Settings that were not run at every cutoff are omitted.")
    return Comparison(f"{title}: mean over {cutoff_count} cutoffs", "", mean_rows, notes)
