"""Reading saved models of formats 1 and 2, which store three binary matrices and a flat scorer."""

from dataclasses import fields
from typing import Any

from graphcf.data.split import PARTITION_NAMES, Split
from graphcf.scorers import Scorer
from graphcf.scorers.protocol import check_shape
from graphcf.scorers.registry import find_scorer_class
from graphcf.scorers.serialization import Arrays, decode_csr
from graphcf.scorers.stored_candidates import StoredCandidates


def decode_legacy_model(description: dict[str, Any], arrays: Arrays) -> tuple[Scorer, Split]:
    """Return the scorer and the split in `description` (model.json) and `arrays`."""
    scorer_class = find_scorer_class(description["scorer"])
    names = [field.name for field in fields(scorer_class)]
    values = {name: _decode_field(arrays, f"scorer.{name}") for name in names}
    scorer = scorer_class(**{name: value for name, value in values.items() if value is not None})
    scorer.check_shapes()
    candidate_scores = _decode_field(arrays, "scorer.shortlists")  # added by format 2
    if candidate_scores is not None:
        scorer = StoredCandidates(scorer, candidate_scores)
        scorer.check_shapes()

    user_ids = description["user_ids"]
    item_ids = description["item_ids"]
    matrices = {name: decode_csr(arrays, f"split.{name}") for name in PARTITION_NAMES}
    for name, matrix in matrices.items():
        check_shape(f"split.{name}", matrix, (len(user_ids), len(item_ids)))
    genres = description["genres"]
    split = Split.from_matrices(
        **matrices,
        user_ids=user_ids,
        item_ids=item_ids,
        titles=description["titles"],
        genres=genres and list(map(tuple, genres)),
    )
    return scorer, split


def _decode_field(arrays: Arrays, name: str) -> Any:
    return decode_csr(arrays, name) if f"{name}.indptr" in arrays else arrays.get(name)
