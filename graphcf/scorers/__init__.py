"""Trained models as arrays behind one protocol. Nothing here imports torch."""

from graphcf.scorers.factors import Factors
from graphcf.scorers.item_weights import ItemWeights
from graphcf.scorers.protocol import ExportVectors, Queries, Scorer

__all__ = ["ExportVectors", "Factors", "ItemWeights", "Queries", "Scorer"]
