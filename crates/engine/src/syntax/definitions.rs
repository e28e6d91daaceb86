//! The `CREATE` statements.

use cdfsql_cdf::SecretString;
use cdfsql_store::{DefinitionKind, IfExists};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::grammar::build_unsupported_command;
use super::token_parser::{TokenParser, build_read_only_error};
use super::{ColumnDeclaration, Command, DdlStatement, NewDefinition, ObjectKind};
use crate::{Error, ErrorKind, Result};

const MAX_TYPE_DEPTH: usize = 16;

/// Routine characteristics that are accepted and have no effect.
const IGNORED_CHARACTERISTICS: [&str; 6] = [
    "SQL SECURITY DEFINER",
    "LANGUAGE SQL",
    "NOT DETERMINISTIC",
    "DETERMINISTIC",
    "READS SQL DATA",
    "CONTAINS SQL",
];

impl TokenParser<'_> {
    pub fn parse_create(&mut self) -> Result<Command> {
        let replace = self.consume_keywords("OR REPLACE");
        self.consume_any_keywords(&["GLOBAL", "LOCAL"]);
        let is_temporary = self.consume_any_keywords(&["TEMPORARY", "TEMP"]);
        let build_table_error = || build_read_only_error("a statement that creates a table");
        if !is_temporary && self.peek_keywords("TABLE")
            || self.consume_any_keywords(&[
                "EXTERNAL",
                "UNBOUNDED",
                "FOREIGN TABLE",
                "UNLOGGED",
                "MATERIALIZED",
            ])
        {
            return Err(build_table_error());
        }
        let Some(kind) = self.parse_object_kind() else {
            return self.report_expected("CATALOG, SCHEMA, VIEW, FUNCTION, USER or GROUP, and a name");
        };
        let mode = match (replace, self.consume_keywords("IF NOT EXISTS")) {
            (true, true) => {
                return Err(Error::new(ErrorKind::Syntax, "OR REPLACE and IF NOT EXISTS exclude each other"));
            }
            (true, false) => IfExists::Replace,
            (false, true) => IfExists::Skip,
            (false, false) => IfExists::Fail,
        };
        let statement = match kind {
            ObjectKind::View if is_temporary => {
                let name = self.parse_identifier()?;
                self.expect_keywords("AS")?;
                DdlStatement::CreateTemporaryView { name, body: self.parse_query_body()?, mode }
            }
            ObjectKind::Table => {
                let name = self.parse_identifier()?;
                if !self.consume_keywords("AS") {
                    return Err(build_table_error());
                }
                DdlStatement::CreateTemporaryTable { name, body: self.parse_query_body()?, mode }
            }
            _ if is_temporary => {
                return Ok(build_unsupported_command(&format!("CREATE TEMPORARY {}", kind.to_keyword())));
            }
            ObjectKind::Catalog => self.parse_create_catalog(mode)?,
            ObjectKind::Schema => DdlStatement::CreateSchema {
                name: self.parse_qualified_name()?,
                comment: self.parse_comment()?,
                mode,
            },
            ObjectKind::View => DdlStatement::CreateDefinition(self.parse_create_view(mode)?),
            ObjectKind::Function => DdlStatement::CreateDefinition(self.parse_create_function(mode)?),
            ObjectKind::Group => DdlStatement::CreateGroup { name: self.parse_identifier()?, mode },
            ObjectKind::User => {
                let name = self.parse_identifier()?;
                let has_password = self.consume_any_keywords(&["PASSWORD", "WITH PASSWORD", "IDENTIFIED BY"]);
                DdlStatement::CreateUser {
                    name,
                    password: if has_password { self.parse_password()? } else { None },
                    mode,
                }
            }
            ObjectKind::Scope => {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    "secrets are not written in SQL, which gets logged",
                )
                .with_hint("use `cdfsql secret import SCOPE FILE` or `cdfsql secret put`"));
            }
        };
        Ok(Command::Ddl(statement))
    }

    pub fn parse_password(&mut self) -> Result<Option<SecretString>> {
        Ok((!self.consume_keywords("NULL")).then(|| self.parse_string()).transpose()?.map(SecretString::from))
    }

    fn parse_create_catalog(&mut self, mode: IfExists) -> Result<DdlStatement> {
        let name = self.parse_identifier()?;
        self.expect_keywords("USING CDF")?;
        let comment = self.parse_comment()?;
        self.expect_keywords("OPTIONS")?;
        self.parser.expect_token(&Token::LParen)?;
        self.expect_keywords("secret_scope")?;
        self.consume_token(Token::Eq);
        let secret_scope = self.parse_identifier()?;
        self.parser.expect_token(&Token::RParen)?;
        Ok(DdlStatement::CreateCatalog {
            name,
            secret_scope,
            comment: self.parse_comment()?.or(comment),
            mode,
        })
    }

    fn parse_create_view(&mut self, mode: IfExists) -> Result<NewDefinition> {
        let name = self.parse_qualified_name()?;
        let columns = self.parse_parenthesized_list(|parser| {
            Ok(ColumnDeclaration {
                name: parser.parse_identifier()?,
                comment: parser.parse_comment()?,
                ..ColumnDeclaration::default()
            })
        })?;
        let [comment, secret_scope, time_zone, max_staleness] = self.parse_characteristics()?;
        let parameter_columns = self
            .consume_keywords("WITH PARAMETERS")
            .then(|| self.parse_parenthesized_list(Self::parse_identifier))
            .transpose()?;
        self.expect_keywords("AS")?;
        let (kind, parameters, body) = (DefinitionKind::View, Vec::new(), self.parse_query_body()?);
        Ok(NewDefinition {
            kind,
            name,
            mode,
            comment,
            parameters,
            columns,
            parameter_columns,
            secret_scope,
            time_zone,
            max_staleness,
            body,
            is_sample: false,
        })
    }

    fn parse_create_function(&mut self, mode: IfExists) -> Result<NewDefinition> {
        let name = self.parse_qualified_name()?;
        let parameters = self.parse_parenthesized_list(|parser| parser.parse_typed_declaration(true))?;
        let mut columns = Vec::new();
        if self.consume_keywords("RETURNS") {
            self.expect_keywords("TABLE")
                .map_err(|error| error.with_hint("only table functions can be stored"))?;
            columns = self.parse_parenthesized_list(|parser| parser.parse_typed_declaration(false))?;
        }
        let [comment, secret_scope, time_zone, max_staleness] = self.parse_characteristics()?;
        let is_sample = parameters.is_empty() && self.consume_keywords("FROM SAMPLE");
        if !is_sample && !self.consume_keywords("RETURN") {
            return self.report_expected(if parameters.is_empty() {
                "RETURN or FROM SAMPLE"
            } else {
                "RETURN"
            });
        }
        let (kind, body) = (DefinitionKind::Function, self.parse_query_body()?);
        Ok(NewDefinition {
            kind,
            name,
            mode,
            comment,
            parameters,
            columns,
            parameter_columns: None,
            secret_scope,
            time_zone,
            max_staleness,
            body,
            is_sample,
        })
    }

    pub fn parse_typed_declaration(&mut self, is_parameter: bool) -> Result<ColumnDeclaration> {
        let name = self.parse_identifier()?;
        self.check_type_depth()?;
        let sql_type = Some(self.parse_with_source(Parser::parse_data_type)?.1.to_owned());
        let has_default = is_parameter && (self.consume_keywords("DEFAULT") || self.consume_token(Token::Eq));
        let default = has_default.then(|| self.parse_default_value()).transpose()?;
        Ok(ColumnDeclaration { name, sql_type, default, comment: self.parse_comment()? })
    }

    /// sqlparser parses types recursively, without a depth limit.
    fn check_type_depth(&self) -> Result<()> {
        let (mut depth, mut levels) = (0, 0);
        for index in self.parser.index().. {
            match &self.parser.token_at(index).token {
                Token::EOF => break,
                Token::Comma | Token::RParen | Token::Eq if depth <= 0 => break,
                Token::Word(word) if word.value.eq_ignore_ascii_case("DEFAULT") && depth <= 0 => break,
                Token::Lt | Token::LParen => (depth, levels) = (depth + 1, levels + 1),
                Token::LBracket => levels += 1,
                Token::Gt | Token::RParen => depth -= 1,
                Token::ShiftRight => depth -= 2,
                _ => {}
            }
        }
        if levels > MAX_TYPE_DEPTH { Err(ParserError::RecursionLimitExceeded.into()) } else { Ok(()) }
    }

    /// Returns an expression's source text. It is parsed later as a query, with the same nesting limits.
    fn parse_default_value(&mut self) -> Result<String> {
        let skip = |parser: &mut Parser| {
            let mut depth = 0_usize;
            loop {
                match &parser.peek_token_ref().token {
                    Token::EOF => return Ok(()),
                    Token::Comma | Token::RParen if depth == 0 => return Ok(()),
                    Token::Word(word) if depth == 0 && word.to_string().eq_ignore_ascii_case("COMMENT") => {
                        return Ok(());
                    }
                    Token::LParen | Token::LBracket => depth += 1,
                    Token::RParen | Token::RBracket => depth = depth.saturating_sub(1),
                    _ => {}
                }
                parser.advance_token();
            }
        };
        match self.parse_with_source(skip)?.1 {
            "" => self.report_expected("a default value"),
            text => Ok(text.to_owned()),
        }
    }

    /// Parses the clauses before a body, and returns the comment, the secret scope, the time zone and
    /// `max_staleness`.
    fn parse_characteristics(&mut self) -> Result<[Option<String>; 4]> {
        let (mut comment, mut secret_scope, mut time_zone, mut max_staleness) = (None, None, None, None);
        loop {
            if self.peek_keywords("COMMENT") {
                comment = self.parse_comment()?;
            } else if self.consume_keywords("TIME ZONE") {
                time_zone = Some(self.parse_string()?);
            } else if self.consume_keywords("SET") {
                self.expect_keywords("max_staleness")?;
                if !self.consume_keywords("TO") {
                    self.parser.expect_token(&Token::Eq)?;
                }
                let is_zero = self.consume_token(Token::Number("0".to_owned(), false));
                max_staleness = Some(if is_zero { "0".to_owned() } else { self.parse_string()? });
            } else if self.consume_keywords("USING SECRET SCOPE") {
                secret_scope = Some(self.parse_identifier()?);
            } else if self.peek_keywords("SQL SECURITY INVOKER")
                || self.peek_keywords("LANGUAGE") && !self.peek_keywords("LANGUAGE SQL")
            {
                let message =
                    "a stored view or function is written in SQL, and runs with its owner's privileges";
                return Err(Error::new(ErrorKind::Unsupported, message));
            } else if !self.consume_any_keywords(&IGNORED_CHARACTERISTICS) {
                return Ok([comment, secret_scope, time_zone, max_staleness]);
            }
        }
    }
}
