"""Open a pandas frame, a Polars or other Arrow frame, or a scipy sparse matrix."""

import json
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import duckdb
import numpy as np
from scipy import sparse

from graphcf.data.readers.fields import (
    Field,
    build_table,
    describe_columns,
    flatten_json_field,
    flatten_typed_field,
)
from graphcf.data.readers.table import SAMPLE_ROWS, Table
from graphcf.errors import DataError

_CONTAINER_TYPES = (list, tuple, set, frozenset, dict, np.ndarray)


def open_in_memory_data(connection: duckdb.DuckDBPyConnection, data: Any) -> Table:
    """Return a frame or a sparse matrix as a table. `data` is not modified."""
    if sparse.issparse(data) and data.ndim == 2:
        return _open_matrix(connection, data)
    if type(data).__name__ == "LazyFrame":
        data = data.collect()
    is_pandas = hasattr(data, "iloc") and data.ndim == 2
    if not is_pandas and not (hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema")):
        raise DataError(
            f"it is a {type(data).__name__}; expected a pandas or Polars frame or a scipy sparse "
            "matrix."
        )
    if not len(data.columns):
        raise DataError("it is empty.")
    if is_pandas:
        return _open_pandas_frame(connection, data)
    if hasattr(data, "with_columns"):  # DuckDB rejects the Arrow form of Polars' Null type
        null_names = [name for name, dtype in data.schema.items() if str(dtype) == "Null"]
        data = data.with_columns(data[name].cast(str) for name in null_names)
    # Through the bare protocol, DuckDB reads Polars without pyarrow.
    stream = SimpleNamespace(__arrow_c_stream__=data.__arrow_c_stream__)
    return _open_typed_frame(connection, stream, "a frame")


def _open_matrix(connection: duckdb.DuckDBPyConnection, matrix: Any) -> Table:
    """Duplicate entries are summed, as in every SciPy operation, so all formats agree."""
    canonical = sparse.csr_array(matrix, copy=True)
    canonical.sum_duplicates()
    canonical.eliminate_zeros()
    entries = canonical.tocoo()
    values = entries.data.astype(float)
    if not np.isfinite(values).all():
        raise DataError("the matrix has NaN or infinity. Use 0 where there is no interaction.")
    columns = {"user": entries.row, "item": entries.col, "rating": values}
    return replace(_open_typed_frame(connection, columns, "a sparse matrix"), is_matrix=True)


def _open_typed_frame(connection: duckdb.DuckDBPyConnection, frame: Any, description: str) -> Table:
    connection.register("frame", frame)
    columns = describe_columns(connection, "frame", {})
    fields = [field for column in columns for field in flatten_typed_field(*column)]
    return build_table(connection, description, "frame", {}, fields)


def _open_pandas_frame(connection: duckdb.DuckDBPyConnection, data: Any) -> Table:
    if any(data.index.names) and not set(data.index.names) & set(data.columns):
        data = data.reset_index()
    frame = data.set_axis([f"c{index}" for index in range(data.shape[1])], axis=1)
    json_examples = {}
    for name in frame.columns[frame.dtypes == "object"]:  # may mix 7, 7.5, "7" and lists
        types = set(map(type, frame[name]))
        if any(issubclass(type_, _CONTAINER_TYPES) for type_ in types):
            frame[name] = frame[name].map(_encode_json, na_action="ignore")
            json_examples[name] = list(map(json.loads, frame[name].dropna().head(SAMPLE_ROWS)))
        elif types != {str}:
            frame[name] = frame[name].map(_format_scalar, na_action="ignore")
    connection.register("frame", frame)
    parameters: dict[str, Any] = {}
    fields: list[Field] = []
    columns = describe_columns(connection, "frame", {})
    for name, (column, type_) in zip(data.columns, columns, strict=True):
        field = replace(column, name=str(name))
        if column.name in json_examples:
            fields += flatten_json_field(field, json_examples[column.name], parameters)
        else:
            fields += flatten_typed_field(field, type_)
    table = build_table(connection, "a frame", "frame", parameters, fields)
    if list(data.columns) == list(range(table.column_count)):
        table.names = None
    return table


def _encode_json(value: Any) -> str:
    def convert_object(other: Any) -> Any:
        if isinstance(other, set | frozenset):
            return sorted(other, key=str)
        if isinstance(other, np.ndarray):
            return list(other)
        return other.item() if isinstance(other, np.number | np.bool) else _format_scalar(other)

    return json.dumps(value, default=convert_object, skipkeys=True)


def _format_scalar(value: Any) -> str:
    """Return `value` as the text that a typed column would give."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float) and value.is_integer():
        return str(int(value)) if abs(value) < 2**53 else f"{value:.16e}"
    return str(value)
