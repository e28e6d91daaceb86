//! Parses the statements about transactions, cursors and prepared statements.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::command::{Command, ParsedQuery};
use super::connection_command::{ConnectionCommand, TransactionModes};
use super::token_parser::TokenParser;
use crate::{Error, ErrorKind, Result};

/// Statements without arguments.
const FIXED_COMMANDS: [(&str, ConnectionCommand); 9] = [
    ("DISCARD ALL", ConnectionCommand::DiscardAll),
    ("DISCARD TEMP", ConnectionCommand::DiscardTemporary),
    ("DISCARD TEMPORARY", ConnectionCommand::DiscardTemporary),
    ("DISCARD PLANS", ConnectionCommand::NoOp("DISCARD PLANS")),
    ("DISCARD SEQUENCES", ConnectionCommand::NoOp("DISCARD SEQUENCES")),
    ("RESET ROLE", ConnectionCommand::NoOp("RESET")),
    ("RESET SESSION AUTHORIZATION", ConnectionCommand::NoOp("RESET")),
    ("SET SESSION AUTHORIZATION DEFAULT", ConnectionCommand::NoOp("SET")),
    ("SHOW QUERIES", ConnectionCommand::ShowQueries),
];

impl TokenParser<'_> {
    /// Returns `None`, and consumes nothing, if the statement is of another kind.
    pub fn parse_connection_command(&mut self) -> Result<Option<Command>> {
        type Rule<'a> = fn(&mut TokenParser<'a>) -> Result<Command>;
        let rules: [(&str, Rule); 6] = [
            ("COPY", Self::parse_copy),
            ("DECLARE", Self::parse_declare),
            ("EXECUTE", Self::parse_execute),
            ("FETCH", |parser| parser.parse_fetch(false)),
            ("MOVE", |parser| parser.parse_fetch(true)),
            ("PREPARE", Self::parse_prepare),
        ];
        if let Some((_, rule)) = rules.into_iter().find(|(keyword, _)| self.consume_keywords(keyword)) {
            return rule(self).map(Some);
        }
        let command = if self.consume_keywords("CLOSE") {
            Some(ConnectionCommand::Close(self.parse_name_or_all()?))
        } else if self.consume_any_keywords(&["DEALLOCATE PREPARE", "DEALLOCATE"]) {
            Some(ConnectionCommand::Deallocate(self.parse_name_or_all()?))
        } else if self.consume_keywords("UNLISTEN") {
            if !self.consume_token(Token::Mul) {
                self.parse_identifier()?;
            }
            Some(ConnectionCommand::NoOp("UNLISTEN"))
        } else if let Some((_, command)) =
            FIXED_COMMANDS.into_iter().find(|(keywords, _)| self.consume_keywords(keywords))
        {
            Some(command)
        } else {
            self.parse_transaction_command()?
        };
        Ok(command.map(|command| Command::Connection { command, query: None }))
    }

    fn parse_transaction_command(&mut self) -> Result<Option<ConnectionCommand>> {
        Ok(Some(if self.consume_keywords("BEGIN") {
            self.consume_any_keywords(&["WORK", "TRANSACTION"]);
            ConnectionCommand::Begin(self.parse_transaction_modes()?)
        } else if self.consume_keywords("START TRANSACTION") {
            ConnectionCommand::StartTransaction(self.parse_transaction_modes()?)
        } else if self.consume_keywords("SET TRANSACTION") {
            ConnectionCommand::SetTransaction(self.parse_transaction_modes()?)
        } else if self.consume_keywords("SET SESSION CHARACTERISTICS AS TRANSACTION") {
            ConnectionCommand::SetTransactionDefaults(self.parse_transaction_modes()?)
        } else if self.consume_any_keywords(&["COMMIT", "END"]) {
            self.consume_any_keywords(&["WORK", "TRANSACTION"]);
            self.consume_keywords("AND NO CHAIN");
            ConnectionCommand::Commit
        } else if self.consume_any_keywords(&["ROLLBACK", "ABORT"]) {
            self.consume_any_keywords(&["WORK", "TRANSACTION"]);
            if self.consume_any_keywords(&["TO SAVEPOINT", "TO"]) {
                ConnectionCommand::RollbackTo(self.parse_folded_name()?)
            } else {
                self.consume_keywords("AND NO CHAIN");
                ConnectionCommand::Rollback
            }
        } else if self.consume_keywords("SAVEPOINT") {
            ConnectionCommand::Savepoint(self.parse_folded_name()?)
        } else if self.consume_any_keywords(&["RELEASE SAVEPOINT", "RELEASE"]) {
            ConnectionCommand::Release(self.parse_folded_name()?)
        } else {
            return Ok(None);
        }))
    }

    fn parse_transaction_modes(&mut self) -> Result<TransactionModes> {
        let mut modes = TransactionModes::default();
        while !self.is_at_end() {
            if self.consume_keywords("ISOLATION LEVEL") {
                modes.requests_snapshot = self.consume_any_keywords(&["SERIALIZABLE", "REPEATABLE READ"]);
                if !modes.requests_snapshot
                    && !self.consume_any_keywords(&["READ COMMITTED", "READ UNCOMMITTED"])
                {
                    return self.report_expected("an isolation level, such as READ COMMITTED");
                }
            } else if self.consume_keywords("READ ONLY") {
                modes.is_read_only = Some(true);
            } else if self.consume_keywords("READ WRITE") {
                modes.is_read_only = Some(false);
            } else if !self.consume_any_keywords(&["DEFERRABLE", "NOT DEFERRABLE"]) {
                return self.report_expected("ISOLATION LEVEL, READ ONLY or READ WRITE");
            }
            self.consume_token(Token::Comma);
        }
        Ok(modes)
    }

    fn parse_declare(&mut self) -> Result<Command> {
        let name = self.parse_folded_name()?;
        while self.consume_any_keywords(&["ASENSITIVE", "INSENSITIVE", "NO SCROLL"]) {}
        if self.peek_keywords("SCROLL") {
            return Ok(build_forward_only_command());
        }
        self.expect_keywords("CURSOR")?;
        let is_held = !self.consume_keywords("WITHOUT HOLD") && self.consume_keywords("WITH HOLD");
        self.expect_keywords("FOR")?;
        let query = Some(self.parse_embedded_query()?);
        Ok(Command::Connection { command: ConnectionCommand::Declare { name, is_held }, query })
    }

    fn parse_fetch(&mut self, is_move: bool) -> Result<Command> {
        const OTHER_DIRECTIONS: [&str; 6] = ["ABSOLUTE", "BACKWARD", "FIRST", "LAST", "PRIOR", "RELATIVE"];
        // A lone word is the cursor's name, even if it is also a direction.
        let has_direction = self.parser.peek_nth_token_ref(1).token != Token::EOF;
        let mut count = Some(1);
        if has_direction && !self.consume_keywords("NEXT") {
            self.consume_keywords("FORWARD");
            if self.consume_any_keywords(&OTHER_DIRECTIONS) || self.consume_token(Token::Minus) {
                return Ok(build_forward_only_command());
            } else if self.consume_keywords("ALL") {
                count = None;
            } else if matches!(self.parser.peek_token_ref().token, Token::Number(..)) {
                count = Some(self.parser.parse_literal_uint()?);
            }
        }
        // FETCH 0 reads the current row again.
        if count == Some(0) {
            return Ok(build_forward_only_command());
        }
        self.consume_any_keywords(&["FROM", "IN"]);
        let command = ConnectionCommand::Fetch { name: self.parse_folded_name()?, count, is_move };
        Ok(Command::Connection { command, query: None })
    }

    fn parse_prepare(&mut self) -> Result<Command> {
        let name = self.parse_folded_name()?;
        let parameter_types =
            self.parse_parenthesized_list(|parser| Ok(parser.parser.parse_data_type()?.to_string()))?;
        self.expect_keywords("AS")?;
        let query = Some(self.parse_embedded_query()?);
        Ok(Command::Connection { command: ConnectionCommand::Prepare { name, parameter_types }, query })
    }

    fn parse_execute(&mut self) -> Result<Command> {
        let name = self.parse_folded_name()?;
        let arguments = self.take_parenthesized_tokens()?;
        let query = arguments.map(|arguments| self.assemble_query([("SELECT", arguments)])).transpose()?;
        Ok(Command::Connection { command: ConnectionCommand::Execute { name }, query })
    }

    fn parse_name_or_all(&mut self) -> Result<Option<String>> {
        (!self.consume_keywords("ALL")).then(|| self.parse_folded_name()).transpose()
    }

    /// Parses an identifier, and folds it to lower case unless it is quoted.
    fn parse_folded_name(&mut self) -> Result<String> {
        let name = self.parser.parse_identifier()?;
        Ok(if name.quote_style.is_some() { name.value } else { name.value.to_lowercase() })
    }

    fn parse_embedded_query(&mut self) -> Result<ParsedQuery> {
        if self.peek_query() { self.parse_query_body() } else { self.report_expected("a query") }
    }
}

fn build_forward_only_command() -> Command {
    let error = Error::new(ErrorKind::Unsupported, "a cursor can only move forward");
    Command::Unsupported(error.with_hint("use FETCH NEXT, FETCH n or FETCH ALL on a cursor without SCROLL"))
}
