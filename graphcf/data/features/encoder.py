"""TF-IDF encoding of the text, category and numeric columns of an items file."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
from scipy.sparse import csr_array, hstack

from graphcf.data.features.vectors import encode_sentences
from graphcf.data.matrices import build_indptr, compute_row_degrees

MAX_TEXT_LENGTH = 10_000  # characters of a cell; the rest is ignored
# A prefix is a stemmer that needs no language: "networks" and "networking" become "networ".
_WORD_PREFIX = re.compile(r"([^\W_]{2,6})[^\W_]*")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")
_MIN_DOCUMENT_COUNT = 2  # a token of a single item relates it to no other
_BIN_COUNT = 16  # quantile bins of a numeric column; four adjacent ones form a coarse bin

# Each column's cells as text, "" where blank. "|" separates the entries of a list.
Columns = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Vocabulary:
    """Tokens, and their float32 inverse document frequencies."""

    tokens: list[str]
    weights: np.ndarray

    @classmethod
    def from_documents(cls, documents: list[list[str]]) -> "Vocabulary":
        """Return the vocabulary of the tokens that occur in at least two of `documents`."""
        counts = Counter(chain.from_iterable(map(set, documents)))
        tokens = sorted(token for token, count in counts.items() if count >= _MIN_DOCUMENT_COUNT)
        document_counts = np.array([counts[token] for token in tokens], np.float32)
        return cls(tokens, np.log((1 + len(documents)) / (1 + document_counts)) + 1)

    def encode_documents(self, documents: list[list[str]]) -> csr_array:
        """Return the documents × tokens matrix of (1 + log tf) · idf."""
        index_by_token = self._index_by_token
        rows = [[index_by_token[t] for t in tokens if t in index_by_token] for tokens in documents]
        indices = np.fromiter(chain.from_iterable(rows), np.int32)
        indptr = build_indptr(np.array([len(row) for row in rows], np.int32))
        shape = len(documents), len(self.tokens)
        matrix = csr_array((np.ones(len(indices), np.float32), indices, indptr), shape)
        matrix.sum_duplicates()
        matrix.data = (1 + np.log(matrix.data)) * self.weights[matrix.indices]
        return matrix

    @cached_property
    def _index_by_token(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)}


@dataclass(frozen=True)
class ItemEncoder:
    """Encodes items as up to four blocks of equal weight: values, words, sentences and vectors.

    Attributes:
        column_names: The columns that are encoded.
        bin_edges: For each numeric column, its inner quantiles.
        values: Of the whole cells, list entries and numeric bins, each with its column's name.
        words: Of the word prefixes in all columns that are not numeric.
        text_encoder: The name or directory of a sentence encoder, if one is used.
        vector_dim: The length of the user's own vectors; 0 if there are none.
    """

    column_names: list[str]
    bin_edges: dict[str, np.ndarray]
    values: Vocabulary
    words: Vocabulary
    text_encoder: str | None = None
    vector_dim: int = 0

    def encode_items(self, columns: Columns, vectors: np.ndarray) -> csr_array:
        """Return float32 features of shape `(item_count, feature_count)`, with unit or empty rows.

        Args:
            columns: A column that is absent counts as blank.
            vectors: The user's own vectors, of shape `(item_count, vector_dim)`; zero if absent.
        """
        texts = self._join_text(columns, len(vectors))
        blocks = [
            self.values.encode_documents(self._list_values(columns, len(vectors))),
            self.words.encode_documents(_list_words(texts)),
            csr_array(vectors, dtype=np.float32),
        ]
        if self.text_encoder:
            blocks.append(csr_array(encode_sentences(texts, self.text_encoder)))
        return _normalize_sparse_rows(hstack(list(map(_normalize_sparse_rows, blocks)), "csr"))

    def _join_text(self, columns: Columns, item_count: int) -> list[str]:
        names = [n for n in self.column_names if n in columns and n not in self.bin_edges]
        return [
            " ".join(columns[name][row][:MAX_TEXT_LENGTH] for name in names).replace("|", ", ")
            for row in range(item_count)
        ]

    def _list_values(self, columns: Columns, item_count: int) -> list[list[str]]:
        documents: list[list[str]] = [[] for _ in range(item_count)]
        for name in self.column_names:
            for tokens, cell in zip(documents, columns.get(name, ()), strict=False):
                entries = cell[:MAX_TEXT_LENGTH].casefold().split("|")
                tokens += [f"{name}={entry.strip()}" for entry in entries if entry.strip()]
                if name in self.bin_edges and _NUMBER.fullmatch(cell):
                    bin_index = np.searchsorted(self.bin_edges[name], _parse_number(cell))
                    tokens += [f"{name}#{bin_index}", f"{name}##{bin_index // 4}"]
        return documents


def fit_item_encoder(
    columns: Columns, item_count: int, text_encoder: str | None = None, vector_dim: int = 0
) -> ItemEncoder:
    """Return the encoder of `columns`, which have `item_count` cells each.

    A column is numeric if at least nine in ten of its non-blank cells are numbers.
    """
    bin_edges = {}
    for name, cells in columns.items():
        numbers = [_parse_number(cell) for cell in cells if _NUMBER.fullmatch(cell)]
        if numbers and len(numbers) >= 0.9 * sum(map(bool, cells)):
            quantiles = np.arange(1, _BIN_COUNT) / _BIN_COUNT
            bin_edges[name] = np.quantile(numbers, quantiles, method="lower")
    empty = Vocabulary.from_documents([])
    encoder = ItemEncoder(list(columns), bin_edges, empty, empty, text_encoder, vector_dim)
    return replace(
        encoder,
        values=Vocabulary.from_documents(encoder._list_values(columns, item_count)),
        words=Vocabulary.from_documents(_list_words(encoder._join_text(columns, item_count))),
    )


def _list_words(texts: list[str]) -> list[list[str]]:
    return [_WORD_PREFIX.findall(text.casefold()) for text in texts]


def _parse_number(cell: str) -> float:
    return float(cell.replace(",", "."))


def _normalize_sparse_rows(matrix: csr_array) -> csr_array:
    norms = np.sqrt(matrix.power(2).sum(axis=1))
    data = matrix.data / np.repeat(norms, compute_row_degrees(matrix))
    return csr_array((data, matrix.indices, matrix.indptr), matrix.shape, np.float32)
