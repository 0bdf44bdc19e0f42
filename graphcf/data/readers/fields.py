"""Flatten typed and JSON values into text columns: a record's fields become `parent.field`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import duckdb

from graphcf.data.readers.table import LIST_SEPARATOR, Table

_MAX_DEPTH = 4
_MAX_NESTED_KEYS = 100  # a JSON object with more is a mapping, and remains one column
_MANTISSA_BITS = {"float": 24, "double": 53}


@dataclass(frozen=True)
class Field:
    """A column's name and SQL expression. If `is_list`, the expression is a list of values."""

    name: str
    expression: str
    is_list: bool = False
    is_nested: bool = False

    def transform_values(self, build_expression: Callable[[str], str]) -> "Field":
        """Return this field with an SQL function applied to its value, or to each entry."""
        if not self.is_list:
            return replace(self, expression=build_expression(self.expression))
        expression = f"list_transform({self.expression}, lambda x: {build_expression('x')})"
        return replace(self, expression=expression)

    def select_child(self, key: str) -> "Field":
        """Return this field under the name of its record's field `key`."""
        return replace(self, name=f"{self.name}.{key}", is_nested=True)

    def expand_lists(self) -> "Field":
        """Return this field, whose values are lists, as one list of their entries."""
        expression = f"flatten({self.expression})" if self.is_list else self.expression
        return replace(self, expression=expression, is_list=True)


def build_table(
    connection: duckdb.DuckDBPyConnection,
    description: str,
    scan: str,
    parameters: dict[str, Any],
    fields: list[Field],
) -> Table:
    """Return the table of the text `fields` of the SQL table expression `scan`."""
    columns = []
    for index, field in enumerate(fields):
        expression = field.expression
        if field.is_list:
            entries = field.transform_values(lambda value: f"coalesce({value}, '')").expression
            expression = f"array_to_string({entries}, '{LIST_SEPARATOR}')"
        columns.append(f"{expression} AS c{index}")
    return Table(
        connection=connection,
        description=description,
        column_count=len(fields),
        names=[field.name for field in fields],
        query=f"SELECT {', '.join(columns)} FROM {scan}",
        parameters=parameters,
        list_columns={index for index, field in enumerate(fields) if field.is_list},
        nested_columns={index for index, field in enumerate(fields) if field.is_nested},
    )


def describe_columns(
    connection: duckdb.DuckDBPyConnection, scan: str, parameters: dict[str, Any]
) -> list[tuple[Field, Any]]:
    """Return each column of the SQL table expression `scan` with its DuckDB type."""
    columns = connection.execute(f"FROM {scan} LIMIT 0", parameters).description
    return [(Field(name, f"#{i}"), type_) for i, (name, type_, *_) in enumerate(columns, 1)]


def flatten_typed_field(field: Field, type_: Any) -> Iterator[Field]:
    """Yield the text fields of a `field` of the DuckDB type `type_`."""
    if type_.id in ("list", "array"):
        yield from flatten_typed_field(field.expand_lists(), type_.children[0][1])
    elif type_.id == "struct":
        for position, (key, child_type) in enumerate(type_.children, 1):
            child = field.transform_values(f"struct_extract_at({{}}, {position})".format)
            yield from flatten_typed_field(child.select_child(key), child_type)
    else:
        yield field.transform_values(lambda value: _build_text_cast(value, type_.id))


def flatten_json_field(
    field: Field, examples: list[Any], parameters: dict[str, Any], pointer: str = "", depth: int = 0
) -> Iterator[Field]:
    """Yield the text fields at the JSON `pointer` in `field`. Numbers are never rounded.

    Args:
        examples: Decoded values at `pointer`, which give the structure.
        parameters: The query's parameters; each pointer is added.
    """

    def bind_pointer() -> str:
        name = f"pointer{len(parameters)}"
        parameters[name] = pointer
        return f"${name}"

    records = [example for example in examples if isinstance(example, dict)]
    keys = dict.fromkeys(key for record in records for key in record)
    has_scalars = any(not isinstance(x, dict) and x not in (None, "") for x in examples)
    if depth < _MAX_DEPTH and any(isinstance(example, list) for example in examples):
        value = f"json_extract({{0}}, {bind_pointer()})"
        lists = field.transform_values(
            f"coalesce(from_json({value}, '[\"JSON\"]'), [{value}])".format
        )
        entries = [entry for x in examples for entry in (x if isinstance(x, list) else [x])]
        yield from flatten_json_field(lists.expand_lists(), entries, parameters, "", depth + 1)
    elif depth < _MAX_DEPTH and 0 < len(keys) <= _MAX_NESTED_KEYS and not has_scalars:
        for key in keys:
            yield from flatten_json_field(
                field.select_child(key),
                [record.get(key) for record in records],
                parameters,
                pointer + build_pointer(key),
                depth + 1,
            )
    else:
        arguments = f"({{0}}, {bind_pointer()})"
        text = f"json_extract_string{arguments}"
        if any(isinstance(example, float) for example in examples):
            integer = f"regexp_replace(nullif({text}, 'NaN'), '\\.0$', '')"
            text = f"CASE json_type{arguments} WHEN 'DOUBLE' THEN {integer} ELSE {text} END"
        yield field.transform_values(text.format)


def build_pointer(key: str) -> str:
    """Return the JSON pointer (RFC 6901) to `key`."""
    return "/" + key.replace("~", "~0").replace("/", "~1")


def _build_text_cast(value: str, type_id: str) -> str:
    """Return SQL for `value` as text. 7.0 becomes 7: one missing id makes a column floats."""
    if type_id in _MANTISSA_BITS:
        return f"""CASE WHEN isnan({value}) THEN NULL
            WHEN abs({value}) >= 2 ** {_MANTISSA_BITS[type_id]} THEN printf('%.16e', {value})
            WHEN {value} = floor({value}) THEN {value}::BIGINT::VARCHAR
            ELSE {value}::VARCHAR END"""
    if type_id == "decimal":
        return f"regexp_replace({value}::VARCHAR, '\\.0+$', '')"
    if type_id == "blob":
        return f"coalesce(try(decode({value})), hex({value}))"
    if type_id == "map":
        return f"to_json({value})::VARCHAR"
    return f"{value}::VARCHAR"
