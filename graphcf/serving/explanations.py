"""Which history items and signals raised a recommended item most."""

from collections.abc import Sequence

import numpy as np

from graphcf.data.matrices import expand_indptr
from graphcf.scorers import Queries, Scorer

MAX_EXPLAINED_HISTORY = 64  # the latest distinct items
_REASON_COUNT = 3
# Names with their positive contributions to a score, the largest first.
Reasons = dict[str, float]


def explain_items(
    scorer: Scorer, query: Queries, items: np.ndarray, item_ids: np.ndarray
) -> tuple[list[Reasons], list[Reasons]]:
    """Return the history items and the signals behind each of `items`, for one query.

    A history item's contribution is the decrease of the score when its events are removed.

    Args:
        item_ids: The id of every item index.
    """
    query = query.resize_items(scorer.item_count)
    history_items = np.array(list(dict.fromkeys(query.histories.items[::-1].tolist())), np.int32)
    history_items = history_items[:MAX_EXPLAINED_HISTORY]
    ablations = query.select_rows(np.zeros(len(history_items) + 1, int))
    removed_items = np.append(-1, history_items)[expand_indptr(ablations.histories.indptr)]
    histories = ablations.histories.filter_entries(ablations.histories.items != removed_items)
    # A learned user vector does not depend on the history, so such a user is folded in.
    users = ablations.users if scorer.find_learned_users() is None else None
    scores = scorer.compute_scores(
        Queries(histories, users, ablations.times, query.include_repeats)
    )
    scores = np.nan_to_num(scores[:, items], neginf=0)
    signals = scorer.compute_signals(query, items)
    signal_values = np.reshape(list(signals.values()), (len(signals), len(items)))
    return (
        _select_reasons(item_ids[history_items].tolist(), scores[0] - scores[1:]),
        _select_reasons(list(signals), signal_values),
    )


def _select_reasons(names: Sequence[str], contributions: np.ndarray) -> list[Reasons]:
    """Return the largest entries of each column of `contributions`, which is names × items."""
    order = np.argsort(-contributions, axis=0, kind="stable")[:_REASON_COUNT]
    return [
        {names[row]: float(column[row]) for row in rows if column[row] > 0}
        for rows, column in zip(order.T, contributions.T, strict=True)
    ]
