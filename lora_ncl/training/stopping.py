"""Early stopping."""

from collections.abc import Sequence


def should_stop(scores: Sequence[float], patience: int, warmup_epochs: int) -> bool:
    """Return whether `patience` epochs after the warm-up have passed without a better score.

    With a low-rank initialization, the score starts high, drops, and rises for many epochs before
    it exceeds its first value. So training continues while the latest score is the maximum of the
    last `patience`.

    Args:
        scores: The validation score of each epoch so far.
    """
    best_epoch = scores.index(max(scores)) + 1
    if len(scores) - max(best_epoch, warmup_epochs) < patience:
        return False
    recent_scores = scores[-patience:-1]
    return not recent_scores or scores[-1] <= max(recent_scores)
