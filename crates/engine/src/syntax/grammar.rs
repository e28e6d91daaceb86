//! Parses every statement except `CREATE`.

use cdfsql_store::Privilege;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::token_parser::{TokenParser, build_read_only_error};
use super::{Command, DdlStatement, MetadataStatement, ObjectKind, SettingCommand, Target};
use crate::{Error, ErrorKind, Result};

const WRITE_KEYWORDS: &[&str] =
    &["INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE", "LOAD", "REPLACE", "UNLOAD"];

/// Statements of other databases.
const UNSUPPORTED_KEYWORDS: &[&str] = &[
    "ANALYZE", "CACHE", "CALL", "COMMENT", "DO", "LISTEN", "LOCK", "NOTIFY", "OPTIMIZE", "REFRESH",
    "REINDEX", "UNCACHE", "VACUUM",
];

const PRIVILEGES: [(&str, Privilege); 13] = [
    ("USAGE", Privilege::Usage),
    ("USE CATALOG", Privilege::Usage),
    ("USE_CATALOG", Privilege::Usage),
    ("USE SCHEMA", Privilege::Usage),
    ("USE_SCHEMA", Privilege::Usage),
    ("SELECT", Privilege::Select),
    ("EXECUTE", Privilege::Execute),
    ("CREATE SCHEMA", Privilege::Create),
    ("CREATE VIEW", Privilege::Create),
    ("CREATE TABLE", Privilege::Create),
    ("CREATE FUNCTION", Privilege::Create),
    ("CREATE", Privilege::Create),
    ("READ", Privilege::Read),
];

pub(super) fn build_unsupported_command(description: &str) -> Command {
    Command::Unsupported(Error::new(ErrorKind::Unsupported, format!("{description} is not supported")))
}

impl TokenParser<'_> {
    pub fn parse_statement(mut self) -> Result<Command> {
        match self.parse_command() {
            Ok(unsupported @ Command::Unsupported(_)) => Ok(unsupported),
            Err(error) if error.kind() == ErrorKind::ReadOnly => Ok(Command::Unsupported(error)),
            Ok(_) if !self.is_at_end() => self.report_expected("the end of the statement"),
            result => result,
        }
    }

    fn parse_command(&mut self) -> Result<Command> {
        if self.peek_query() {
            return self.parse_query_body().map(Command::Query);
        }
        if let Some(statement) = self.parse_cache_statement()? {
            return Ok(Command::Cache(statement));
        }
        if let Some(command) = self.parse_connection_command()? {
            return Ok(command);
        }
        if let Some(keyword) = WRITE_KEYWORDS.iter().find(|keyword| self.peek_keywords(keyword)) {
            return Err(build_read_only_error(keyword));
        }
        if let Some(keyword) = UNSUPPORTED_KEYWORDS.iter().find(|keyword| self.peek_keywords(keyword)) {
            return Ok(build_unsupported_command(keyword));
        }
        type Rule<'a> = fn(&mut TokenParser<'a>) -> Result<Command>;
        let rules: [(&str, Rule); 12] = [
            ("EXPLAIN", Self::parse_explain),
            ("SET", Self::parse_set),
            ("RESET", |token_parser| {
                Ok(Command::Setting(SettingCommand::Reset {
                    name: token_parser.parse_optional_setting_name()?,
                    is_set: false,
                    is_local: false,
                }))
            }),
            ("USE", |token_parser| {
                Ok(Command::Use {
                    kind: token_parser.parse_object_kind(),
                    name: token_parser.parse_qualified_name()?,
                })
            }),
            ("SHOW", Self::parse_show),
            ("DESCRIBE", Self::parse_describe),
            ("DESC", Self::parse_describe),
            ("CREATE", Self::parse_create),
            ("ALTER", Self::parse_alter),
            ("DROP", Self::parse_drop),
            ("GRANT", |token_parser| token_parser.parse_grant(false)),
            ("REVOKE", |token_parser| token_parser.parse_grant(true)),
        ];
        match rules.into_iter().find(|(keyword, _)| self.consume_keywords(keyword)) {
            Some((_, rule)) => rule(self),
            None => self.report_expected("a statement, such as SELECT, SHOW or DESCRIBE"),
        }
    }

    /// There is one plan format, so options other than `ANALYZE` are ignored.
    fn parse_explain(&mut self) -> Result<Command> {
        let mut analyze = false;
        let has_options = self.parser.peek_token_ref().token == Token::LParen
            && matches!(&self.parser.peek_nth_token_ref(1).token, Token::Word(word)
                if !["SELECT", "WITH", "VALUES"].contains(&word.value.to_uppercase().as_str()));
        if has_options {
            self.parse_parenthesized_list(|token_parser| {
                let is_analyze = token_parser.parse_identifier()?.eq_ignore_ascii_case("analyze");
                let value = token_parser.parser.maybe_parse(|parser| parser.parse_identifier())?;
                let is_off = value
                    .is_some_and(|value| ["false", "off"].contains(&value.value.to_lowercase().as_str()));
                analyze |= is_analyze && !is_off;
                Ok(())
            })?;
        }
        loop {
            if self.consume_any_keywords(&["ANALYZE", "ANALYSE"]) {
                analyze = true;
            } else if self.consume_keywords("FORMAT") {
                self.parse_identifier()?;
            } else if !self.consume_any_keywords(&["VERBOSE", "EXTENDED", "FORMATTED", "COST"]) {
                break;
            }
        }
        if !self.peek_query() {
            return self.report_expected("a query to explain");
        }
        Ok(Command::Explain { analyze, body: self.parse_query_body()? })
    }

    fn parse_set(&mut self) -> Result<Command> {
        if self.is_at_end() {
            return Ok(Command::Setting(SettingCommand::Show { name: None }));
        }
        let is_local = !self.consume_keywords("SESSION") && self.consume_keywords("LOCAL");
        let is_encoding = self.consume_keywords("NAMES");
        let name = if is_encoding { "client_encoding".to_owned() } else { self.parse_setting_name()? };
        let is_assigned = is_encoding || self.consume_token(Token::Eq) || self.consume_keywords("TO");
        if !is_assigned && self.is_at_end() {
            return Ok(Command::Setting(SettingCommand::Show { name: Some(name) }));
        }
        if !is_assigned && !["timezone", "catalog", "schema"].contains(&name.as_str()) {
            return Ok(build_unsupported_command(&format!("SET {}", name.to_uppercase())));
        }
        if self.consume_keywords("DEFAULT") || name == "timezone" && self.consume_keywords("LOCAL") {
            return Ok(Command::Setting(SettingCommand::Reset { name: Some(name), is_set: true, is_local }));
        }
        let values = self.parse_comma_separated(|token_parser| {
            let is_single_token =
                matches!(token_parser.parser.peek_nth_token_ref(1).token, Token::EOF | Token::Comma);
            match &token_parser.parser.peek_token_ref().token {
                Token::EOF => token_parser.report_expected("a value"),
                Token::Word(_) if is_single_token => token_parser.parse_identifier(),
                _ => token_parser
                    .parse_optional_string()
                    .map_or_else(|| token_parser.parse_raw_value().map(str::to_owned), Ok),
            }
        })?;
        Ok(Command::Setting(SettingCommand::Set { name, value: values.join(", "), is_local }))
    }

    fn parse_setting_name(&mut self) -> Result<String> {
        Ok(if self.consume_keywords("TIME ZONE") {
            "timezone".to_owned()
        } else {
            self.parse_qualified_name()?.join(".").to_lowercase()
        })
    }

    /// Parses a setting name, which may be several words. Returns `None` for all settings.
    fn parse_optional_setting_name(&mut self) -> Result<Option<String>> {
        if self.is_at_end() || self.consume_keywords("ALL") {
            return Ok(None);
        }
        let mut words = vec![self.parse_setting_name()?];
        while !self.is_at_end() {
            words.push(self.parse_setting_name()?);
        }
        Ok(Some(words.join(" ")))
    }

    fn parse_show(&mut self) -> Result<Command> {
        let statement = if self.consume_keywords("CREATE") {
            MetadataStatement::ShowCreate(self.parse_target()?)
        } else if self.consume_any_keywords(&["GRANTS", "GRANT"]) {
            self.consume_any_keywords(&["TO", "FOR"]);
            let principal = (!self.is_at_end() && !self.peek_keywords("ON"))
                .then(|| self.parse_principal())
                .transpose()?;
            MetadataStatement::ShowGrants {
                principal,
                on: self.consume_keywords("ON").then(|| self.parse_target()).transpose()?,
            }
        } else if self.consume_any_keywords(&["COLUMNS IN", "COLUMNS FROM"]) {
            let table = self.parse_qualified_name()?;
            let mut name = self.parse_container()?.unwrap_or_default();
            name.extend(table);
            MetadataStatement::Describe { target: Target { kind: ObjectKind::Table, name }, extended: false }
        } else if let Some(kind) = self
            .consume_keywords("USER FUNCTIONS")
            .then_some(ObjectKind::Function)
            .or_else(|| self.parse_plural_object_kind())
        {
            let container = self.parse_container()?;
            let pattern = if self.consume_keywords("LIKE") {
                Some(self.parse_string()?)
            } else {
                self.parse_optional_string()
            };
            MetadataStatement::List { kind, container, pattern }
        } else if self.is_at_end() {
            return self.report_expected("what to show, such as SCHEMAS, TABLES or a setting");
        } else {
            return Ok(Command::Setting(SettingCommand::Show { name: self.parse_optional_setting_name()? }));
        };
        Ok(Command::Metadata(statement))
    }

    fn parse_container(&mut self) -> Result<Option<Vec<String>>> {
        self.consume_any_keywords(&["IN", "FROM"]).then(|| self.parse_qualified_name()).transpose()
    }

    fn parse_describe(&mut self) -> Result<Command> {
        if self.consume_keywords("QUERY") || self.peek_query() && !self.peek_keywords("TABLE") {
            return Ok(Command::Metadata(MetadataStatement::DescribeQuery(self.parse_query_body()?)));
        }
        let kind = self.parse_object_kind().unwrap_or(ObjectKind::Table);
        let extended = self.consume_any_keywords(&["EXTENDED", "FORMATTED"]);
        if kind == ObjectKind::Table
            && matches!(self.parser.peek_token_ref().token, Token::SingleQuotedString(_))
        {
            let path = self.parser.next_token();
            let query = self
                .assemble_query([("SELECT", vec![TokenWithSpan::wrap(Token::Mul)]), ("FROM", vec![path])])?;
            return Ok(Command::Metadata(MetadataStatement::DescribeQuery(query)));
        }
        Ok(Command::Metadata(MetadataStatement::Describe {
            target: Target { kind, name: self.parse_qualified_name()? },
            extended,
        }))
    }

    fn parse_target(&mut self) -> Result<Target> {
        Ok(Target {
            kind: self.parse_object_kind().unwrap_or(ObjectKind::Table),
            name: self.parse_qualified_name()?,
        })
    }

    fn parse_principal(&mut self) -> Result<String> {
        if matches!(self.parser.peek_nth_token_ref(1).token, Token::Word(_))
            && !self.peek_second_keyword("ON")
        {
            self.consume_any_keywords(&["USER", "GROUP"]);
        }
        self.parse_identifier()
    }

    fn peek_second_keyword(&self, keyword: &str) -> bool {
        self.parser.peek_nth_token_ref(1).token.to_string().eq_ignore_ascii_case(keyword)
    }

    fn parse_alter(&mut self) -> Result<Command> {
        let Some(kind) = self.parse_object_kind() else {
            return Ok(build_unsupported_command("this form of ALTER"));
        };
        let statement = match kind {
            ObjectKind::User => self.parse_alter_user()?,
            ObjectKind::Group => {
                let (group, add) = (self.parse_identifier()?, self.consume_keywords("ADD"));
                if !add && !self.consume_any_keywords(&["DROP", "REMOVE"]) {
                    return self.report_expected("ADD USER or DROP USER");
                }
                self.expect_keywords("USER")?;
                DdlStatement::SetMembers {
                    group,
                    users: self.parse_comma_separated(Self::parse_identifier)?,
                    add,
                }
            }
            _ => {
                let target = Target { kind, name: self.parse_qualified_name()? };
                let is_definition =
                    matches!(kind, ObjectKind::Table | ObjectKind::View | ObjectKind::Function);
                if is_definition && self.consume_keywords("RENAME TO") {
                    DdlStatement::Rename { target, new_name: self.parse_identifier()? }
                } else if kind == ObjectKind::Table {
                    return Err(build_read_only_error("ALTER TABLE"));
                } else {
                    self.consume_keywords("SET");
                    self.expect_keywords("OWNER TO")?;
                    DdlStatement::SetOwner { target, owner: self.parse_principal()? }
                }
            }
        };
        Ok(Command::Ddl(statement))
    }

    fn parse_alter_user(&mut self) -> Result<DdlStatement> {
        let user = self.parse_identifier()?;
        if self.consume_any_keywords(&["PASSWORD", "WITH PASSWORD", "SET PASSWORD"]) {
            return Ok(DdlStatement::SetPassword { user, password: self.parse_password()? });
        }
        let is_administrator = self.consume_any_keywords(&["SUPERUSER", "WITH SUPERUSER"]);
        if is_administrator || self.consume_any_keywords(&["NOSUPERUSER", "WITH NOSUPERUSER"]) {
            return Ok(DdlStatement::SetAdministrator { user, is_administrator });
        }
        if self.consume_keywords("RESET") && !self.is_at_end() {
            return Ok(DdlStatement::SetUserSetting {
                user,
                name: self.parse_optional_setting_name()?,
                value: None,
            });
        }
        if !self.consume_keywords("SET") {
            return self.report_expected("PASSWORD, SUPERUSER, NOSUPERUSER, SET or RESET");
        }
        match self.parse_set()? {
            Command::Setting(SettingCommand::Set { name, value, .. }) => {
                Ok(DdlStatement::SetUserSetting { user, name: Some(name), value: Some(value) })
            }
            Command::Setting(SettingCommand::Reset { name, .. }) => {
                Ok(DdlStatement::SetUserSetting { user, name, value: None })
            }
            _ => self.report_expected("a setting, =, and a value"),
        }
    }

    fn parse_drop(&mut self) -> Result<Command> {
        self.consume_any_keywords(&["TEMPORARY", "TEMP"]);
        let Some(kind) = self.parse_object_kind() else {
            return self
                .report_expected("CATALOG, SCHEMA, VIEW, FUNCTION, USER, GROUP or SECRET SCOPE, and a name");
        };
        let if_exists = self.consume_keywords("IF EXISTS");
        let target = Target { kind, name: self.parse_qualified_name()? };
        let cascade = !self.consume_keywords("RESTRICT") && self.consume_keywords("CASCADE");
        Ok(Command::Ddl(DdlStatement::Drop { target, if_exists, cascade }))
    }

    fn parse_grant(&mut self, revoke: bool) -> Result<Command> {
        let privilege = |token_parser: &mut Self| match PRIVILEGES
            .iter()
            .find(|(keywords, _)| token_parser.consume_keywords(keywords))
        {
            Some((_, privilege)) => Ok(*privilege),
            None => token_parser.report_expected("USAGE, SELECT, EXECUTE, CREATE, READ or ALL PRIVILEGES"),
        };
        let is_all = self.consume_any_keywords(&["ALL PRIVILEGES", "ALL"]);
        let privileges = if is_all { Vec::new() } else { self.parse_comma_separated(privilege)? };
        self.expect_keywords("ON")?;
        let target = self.parse_target()?;
        self.expect_keywords(if revoke { "FROM" } else { "TO" })?;
        Ok(Command::Ddl(DdlStatement::Grant {
            privileges,
            target,
            principals: self.parse_comma_separated(Self::parse_principal)?,
            revoke,
        }))
    }
}
