"""Everything that cdfsql raises is an `Error`. The classes are those of the DB-API (PEP 249)."""


class Warning(UserWarning):
    """A notice about a valid statement that is probably a mistake. `hint` says what to write instead."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return _append_hint(self.message, self.hint)


class Error(Exception):
    """`sqlstate` is the PostgreSQL error code, and `hint` suggests a fix.

    `position` is the line and column, from 1, of a syntax or name error in the SQL text.
    """

    def __init__(
        self,
        message: str,
        hint: str | None = None,
        sqlstate: str | None = None,
        position: tuple[int, int] | None = None,
    ) -> None:
        super().__init__(message, hint, sqlstate, position)
        self.message = message
        self.hint = hint
        self.sqlstate = sqlstate
        self.position = position

    def __str__(self) -> str:
        location = " (line {}, column {})".format(*self.position) if self.position else ""
        return _append_hint(self.message + location, self.hint)


class InterfaceError(Error):
    """Invalid configuration or API use, such as missing settings or a closed connection."""


class DatabaseError(Error):
    """A statement failed."""


class ProgrammingError(DatabaseError):
    """The SQL is invalid, references an unknown object, or lacks a privilege."""


class DataError(DatabaseError):
    """An invalid value: a failed cast, an overflow or a division by zero."""


class OperationalError(DatabaseError):
    """Authentication or a CDF request failed, or a timeout or memory limit was exceeded."""


class NotSupportedError(DatabaseError):
    """The statement is valid SQL that cdfsql does not run, such as a write to CDF."""


class IntegrityError(DatabaseError):
    """A change would break a stored object that depends on another."""


class InternalError(DatabaseError):
    """An internal error in cdfsql."""


def _append_hint(message: str, hint: str | None) -> str:
    return f"{message}\nhint: {hint}" if hint else message
