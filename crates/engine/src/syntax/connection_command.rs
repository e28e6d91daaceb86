//! The AST of the statements that act on a server connection. The engine parses them; a server runs them.

/// A statement about a connection's transaction, cursors or prepared statements.
///
/// Unquoted names are in lower case. `Declare`, `Prepare`, `Execute` and `Copy` can contain a query, which
/// [`Statement::get_embedded_query`](crate::Statement::get_embedded_query) returns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConnectionCommand {
    /// `BEGIN`.
    Begin(TransactionModes),
    /// `START TRANSACTION`, which differs from `BEGIN` only in its command tag.
    StartTransaction(TransactionModes),
    /// `SET TRANSACTION`.
    SetTransaction(TransactionModes),
    /// `SET SESSION CHARACTERISTICS AS TRANSACTION`.
    SetTransactionDefaults(TransactionModes),
    /// `COMMIT` or `END`.
    Commit,
    /// `ROLLBACK` or `ABORT`.
    Rollback,
    /// `SAVEPOINT name`.
    Savepoint(String),
    /// `RELEASE SAVEPOINT name`.
    Release(String),
    /// `ROLLBACK TO SAVEPOINT name`.
    RollbackTo(String),
    /// `DECLARE name CURSOR`; `is_held` for `WITH HOLD`.
    Declare { name: String, is_held: bool },
    /// `FETCH` or `MOVE`. No `count` means all remaining rows.
    Fetch { name: String, count: Option<u64>, is_move: bool },
    /// `CLOSE name`, or `CLOSE ALL`.
    Close(Option<String>),
    /// `PREPARE name (types) AS query`. The types are SQL text.
    Prepare { name: String, parameter_types: Vec<String> },
    /// `EXECUTE name (arguments)`. The embedded query selects the arguments.
    Execute { name: String },
    /// `DEALLOCATE name`, or `DEALLOCATE ALL`.
    Deallocate(Option<String>),
    /// `COPY ... TO STDOUT`.
    Copy(CopyOptions),
    /// `DISCARD ALL`.
    DiscardAll,
    /// `DISCARD TEMP`.
    DiscardTemporary,
    /// `SHOW QUERIES`.
    ShowQueries,
    /// A connection pool's cleanup of something that cannot exist here. Contains the command tag.
    NoOp(&'static str),
}

/// The options of `BEGIN` and `SET TRANSACTION`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TransactionModes {
    /// The isolation level is `REPEATABLE READ` or `SERIALIZABLE`.
    pub requests_snapshot: bool,
    /// `READ ONLY` or `READ WRITE`, if either is given.
    pub is_read_only: Option<bool>,
}

/// The output format of `COPY`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyFormat {
    /// Delimited values with backslash escapes.
    Text,
    /// Delimited values with quotes.
    Csv,
    /// PostgreSQL's binary format.
    Binary,
}

/// The options of `COPY`, with the defaults of its format filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CopyOptions {
    /// `FORMAT`.
    pub format: CopyFormat,
    /// `DELIMITER`.
    pub delimiter: u8,
    /// `NULL`: the text that represents a NULL.
    pub null: String,
    /// `HEADER`: the first line has the column names.
    pub has_header: bool,
    /// `QUOTE`.
    pub quote: u8,
    /// `ESCAPE`: precedes a quote or itself inside quotes.
    pub escape: u8,
    /// `FORCE_QUOTE`: the columns that are always quoted. An empty list means all of them.
    pub force_quote: Option<Vec<String>>,
}

impl ConnectionCommand {
    /// Returns the statement's leading keywords, which are also its command tag if it returns no rows.
    pub fn to_keywords(&self) -> &'static str {
        match self {
            Self::Begin(_) => "BEGIN",
            Self::StartTransaction(_) => "START TRANSACTION",
            Self::SetTransaction(_) | Self::SetTransactionDefaults(_) => "SET",
            Self::Commit => "COMMIT",
            Self::Rollback | Self::RollbackTo(_) => "ROLLBACK",
            Self::Savepoint(_) => "SAVEPOINT",
            Self::Release(_) => "RELEASE",
            Self::Declare { .. } => "DECLARE CURSOR",
            Self::Fetch { is_move: false, .. } => "FETCH",
            Self::Fetch { is_move: true, .. } => "MOVE",
            Self::Close(Some(_)) => "CLOSE CURSOR",
            Self::Close(None) => "CLOSE CURSOR ALL",
            Self::Prepare { .. } => "PREPARE",
            Self::Execute { .. } => "EXECUTE",
            Self::Deallocate(Some(_)) => "DEALLOCATE",
            Self::Deallocate(None) => "DEALLOCATE ALL",
            Self::Copy(_) => "COPY",
            Self::DiscardAll => "DISCARD ALL",
            Self::DiscardTemporary => "DISCARD TEMP",
            Self::ShowQueries => "SHOW QUERIES",
            Self::NoOp(tag) => tag,
        }
    }

    /// Returns the error for running the statement without a server.
    pub(crate) fn to_unsupported_error(&self) -> crate::Error {
        let message = format!("{} is not supported outside a server connection", self.to_keywords());
        crate::Error::new(crate::ErrorKind::Unsupported, message)
    }
}
