"""Generates Databricks SQL. Every name and value passes through `quote_name` or `quote_string`."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from cdfsql import _native

IfExists = Literal["skip", "replace", "error"]
FullName = tuple[str, str, str]


class TypedName(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def sql_type(self) -> str: ...


def quote_name(*parts: str) -> str:
    for part in parts:
        # Spark substitutes ${variable} before it parses, even between backticks, where there is no escape.
        if not part or "${" in part:
            raise ValueError(f"{part!r} cannot be a name in Databricks SQL")
    return ".".join(map(_native.quote_identifier, parts))


def is_simple_identifier(part: str) -> bool:
    return re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", part) is not None


def format_name(*parts: str) -> str:
    """Joins `parts`, quoting only those that are not simple identifiers."""
    return ".".join(part if is_simple_identifier(part) else quote_name(part) for part in parts)


def quote_string(value: str) -> str:
    # The escape keeps Spark from substituting ${variable}.
    return _native.quote_string(value).replace("${", r"\u0024{")


def format_secret(scope: str, key: str) -> str:
    return f"SECRET({quote_string(scope)}, {quote_string(key)})"


def format_column_list(columns: Iterable[TypedName]) -> str:
    return ", ".join(quote_name(column.name) for column in columns)


def format_create(kind: str, full_name: Sequence[str], if_exists: IfExists) -> str:
    clauses = {"skip": f"{kind} IF NOT EXISTS", "replace": f"OR REPLACE {kind}", "error": kind}
    return f"CREATE {clauses[if_exists]} {quote_name(*full_name)}"


def _format_comment(description: str | None) -> str:
    return f" COMMENT {quote_string(description)}" if description else ""


def _format_declaration(column: TypedName) -> str:
    if "${" in column.sql_type:
        raise ValueError(
            f"a field of {column.name} has a name that is invalid in Databricks SQL: {column.sql_type}"
        )
    return f"{quote_name(column.name)} {column.sql_type}"


def format_create_view(full_name: FullName, table: _native.Table, query: str, if_exists: IfExists) -> str:
    columns = ",\n  ".join(
        quote_name(column.name) + _format_comment(column.description) for column in table.columns
    )
    create = format_create("VIEW", full_name, if_exists)
    return f"{create} (\n  {columns}\n){_format_comment(table.description)}\nAS {query}"


def format_comment_on(kind: str, name: Sequence[str], description: str) -> str:
    return f"COMMENT ON {kind} {quote_name(*name)} IS {quote_string(description)}"


@dataclass(frozen=True)
class TableFunction:
    parameters: Sequence[TypedName]
    columns: Sequence[TypedName]
    # Takes each parameter's qualified name, since a column could shadow the unqualified one.
    body: Callable[[dict[str, str]], str]
    has_defaults: bool = False

    def format_statement(self, full_name: FullName, if_exists: IfExists) -> str:
        default = " DEFAULT NULL" if self.has_defaults else ""
        parameters = ",\n  ".join(_format_declaration(column) + default for column in self.parameters)
        columns = ",\n  ".join(map(_format_declaration, self.columns))
        body = self.body({column.name: quote_name(full_name[2], column.name) for column in self.parameters})
        return (
            f"{format_create('FUNCTION', full_name, if_exists)}(\n  {parameters}\n)\n"
            f"RETURNS TABLE (\n  {columns}\n)\nSQL SECURITY DEFINER\nRETURN {body}"
        )
