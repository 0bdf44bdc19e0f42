"""The keys of `Split.counts`, and their descriptions. A count of zero is omitted."""

DROP_REASONS = {
    "dropped_title_row": "above the table",
    "dropped_repeated_header": "repeating the header",
    "dropped_blank_id": "without a user or an item",
    "dropped_erased_user": "of erased users",
    "dropped_negative": "with negative feedback",
    "dropped_no_rating": "without a rating",
    "dropped_low_rating": "rated under min_rating",
    "dropped_no_time": "without a time",
    "dropped_after_test_end": "after test_end",
    "dropped_in_earlier_part": "held out but also in training or validation",
    "dropped_k_core": "outside the k-core",
    "dropped_unseen_user": "held out for users without training events",
}
OTHER_COUNTS = {
    "dropped_repeated": "events that repeat a (user, item) pair",  # kept as events
    "clamped_times": "isolated late times that were moved to the last regular time",
    "stored_events": "events from events_store",
    "unseen_users": "held-out users not in training",
    "unseen_items": "held-out items not in training",
    "items_not_listed": "items not in items_path",
    "items_listed_again": "repeated ids in items_path",
    "items_only_listed": "items with features but without events",
    "items_without_features": "items without features",
    "truncated_texts": "cells of items_path that were cut at 10,000 characters",
}


def summarize_counts(counts: dict[str, int]) -> str:
    """Return one line that describes `counts`, or "" if nothing was dropped or noted."""
    sentences = []
    dropped = [f"{counts[key]:,} {text}" for key, text in DROP_REASONS.items() if key in counts]
    if dropped:
        sentences.append(f"Of {counts.get('rows', 0):,} rows, dropped {', '.join(dropped)}.")
    for key, text in OTHER_COUNTS.items():
        if key in counts:
            sentences.append(f"{text.capitalize()}: {counts[key]:,}.")
    return " ".join(sentences)
