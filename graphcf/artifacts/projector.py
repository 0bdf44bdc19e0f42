"""Item vectors with their titles and genres, for TensorBoard's embedding projector."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tensorboard.plugins import projector

logger = logging.getLogger(__name__)

MAX_ITEMS = 10_000  # the limit of the projector's t-SNE


def write_projector(
    directory: Path,
    vectors: np.ndarray,
    item_ids: Sequence[str],
    titles: Sequence[str] | None,
    genres: Sequence[tuple[str, ...]] | None,
    popularity: np.ndarray | None = None,
) -> None:
    """Write the non-zero item vectors and their labels to the TensorBoard log `directory`.

    Args:
        vectors: Of shape `(item_count, embedding_dim)`.
        popularity: Of shape `(item_count,)`. It selects `MAX_ITEMS` items from a larger catalog;
            without it, the first are written.
    """
    items = np.flatnonzero(vectors.any(axis=1))
    if not len(items):
        return
    if len(items) > MAX_ITEMS:
        logger.info("Writing %d of %d item vectors for the projector.", MAX_ITEMS, len(items))
        if popularity is not None:
            items = items[np.argsort(-popularity[items], kind="stable")]
        items = items[:MAX_ITEMS]

    indices = items.tolist()
    # At least two columns: with one, the projector reads the header as an item.
    columns = {
        "title": [(titles and titles[index].strip()) or item_ids[index] for index in indices],
        "id": [item_ids[index] for index in indices],
    }
    if genres:
        columns["first genre"] = [genres[index][0] if genres[index] else "" for index in indices]
        columns["genres"] = [", ".join(genres[index]) for index in indices]
    rows = [tuple(columns), *zip(*columns.values(), strict=True)]
    # The format has no quoting, so tabs and line breaks become spaces. It skips blank lines.
    lines = ["\t".join(" ".join(cell.split()) or "-" for cell in row) + "\n" for row in rows]

    config = projector.ProjectorConfig()
    embedding = config.embeddings.add(
        tensor_name="items", tensor_path="item-vectors.tsv", metadata_path="item-labels.tsv"
    )
    directory.mkdir(parents=True, exist_ok=True)
    (directory / embedding.metadata_path).write_text("".join(lines), encoding="utf-8", newline="\n")
    np.savetxt(directory / embedding.tensor_path, vectors[items], fmt="%.4g", delimiter="\t")
    projector.visualize_embeddings(str(directory), config)
