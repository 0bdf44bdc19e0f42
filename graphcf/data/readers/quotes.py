"""Decide whether the quotation marks in delimited text enclose values or are ordinary text."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from graphcf.data.readers.layout import NO_SEPARATOR

_OFTEN_UNQUOTED_SEPARATORS = ("\t", "|", NO_SEPARATOR)


@dataclass
class QuoteStatistics:
    """Counts over a whole text. `opening_count` is of cells that start with a quotation mark."""

    separator: str
    line_count: int = 0
    opening_count: int = 0
    has_backslash_escape: bool = False

    def add_chunk(self, chunk: str) -> str:
        """Count `chunk`, which consists of whole lines, and return it unchanged."""
        self.line_count += chunk.count("\n") + (chunk[-1:] not in ("", "\n"))
        if '"' in chunk:
            starts = ('\n"', f'{self.separator}"', f'{self.separator} "')
            self.opening_count += chunk.startswith('"') + sum(map(chunk.count, starts))
            self.has_backslash_escape |= '\\"' in chunk
        return chunk

    def list_quotings(self) -> list[str]:
        """Return the plausible values of `dataset.quoting`, in order of preference."""
        quotings = ["double", "backslash"] if self.has_backslash_escape else ["double"]
        is_mostly_unquoted = self.opening_count <= self.line_count / 2
        if self.separator in _OFTEN_UNQUOTED_SEPARATORS and is_mostly_unquoted:
            quotings.append("none")
        return quotings


def find_merged_lines(path: Path, separator: str, column_count: int, escape: str) -> int | None:
    """Return the index of the first line of a quoted value that contains whole rows, or None.

    A record is suspect if it spans lines and each of them has `column_count` cells. Suspects
    count only if they are the majority of multi-line records: free text can match by coincidence.
    """
    record_lines: list[str] = []
    suspects = []
    multiline_count = 0

    def iterate_lines() -> Iterator[str]:
        with path.open(encoding="utf-8", newline="\n") as file:
            for line in file:
                record_lines.append(line)
                yield line.replace(separator, NO_SEPARATOR)

    escape_character = None if escape == '"' else escape
    reader = csv.reader(
        iterate_lines(), delimiter=NO_SEPARATOR, escapechar=escape_character, skipinitialspace=True
    )
    field_size_limit = csv.field_size_limit(2**31 - 1)
    try:
        for _ in reader:
            if len(record_lines) > 1:
                multiline_count += 1
                counts = {line.count(separator) + 1 for line in record_lines if line.strip()}
                if counts == {column_count}:
                    suspects.append(reader.line_num - len(record_lines))
            record_lines.clear()
    finally:
        csv.field_size_limit(field_size_limit)
    return suspects[0] if len(suspects) > multiline_count / 2 else None
