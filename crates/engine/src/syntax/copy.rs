//! Parses `COPY ... TO STDOUT`, with its options in parentheses or in the older form without them.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::command::{Command, ParsedQuery};
use super::connection_command::{ConnectionCommand, CopyFormat, CopyOptions};
use super::token_parser::{TokenParser, build_read_only_error};
use crate::{Error, ErrorKind, Result};

/// The options as written, before the format's defaults apply.
#[derive(Default)]
struct RequestedOptions {
    format: Option<CopyFormat>,
    delimiter: Option<u8>,
    null: Option<String>,
    has_header: bool,
    quote: Option<u8>,
    escape: Option<u8>,
    force_quote: Option<Vec<String>>,
}

impl TokenParser<'_> {
    pub fn parse_copy(&mut self) -> Result<Command> {
        let format = self.consume_keywords("BINARY").then_some(CopyFormat::Binary);
        let mut options = RequestedOptions { format, ..RequestedOptions::default() };
        let query = self.parse_copy_source()?;
        if self.peek_keywords("FROM") {
            return Err(build_read_only_error("COPY FROM"));
        }
        self.expect_keywords("TO")?;
        if !self.consume_keywords("STDOUT") {
            return Err(build_read_only_error("COPY to a file or a program"));
        }
        self.consume_keywords("WITH");
        self.parse_parenthesized_list(|parser| parser.parse_copy_option(&mut options))?;
        while !self.is_at_end() {
            self.parse_copy_option(&mut options)?;
        }
        Ok(Command::Connection {
            command: ConnectionCommand::Copy(options.resolve_defaults()?),
            query: Some(query),
        })
    }

    /// Parses `(query)`, or `table [(columns)]` as a query on that table.
    fn parse_copy_source(&mut self) -> Result<ParsedQuery> {
        if self.consume_token(Token::LParen) {
            let query = self.parse_query_body()?;
            self.parser.expect_token(&Token::RParen)?;
            return Ok(query);
        }
        let table = self.take_tokens(|parser| parser.parse_qualified_name().map(drop))?;
        let columns =
            self.take_parenthesized_tokens()?.unwrap_or_else(|| vec![TokenWithSpan::wrap(Token::Mul)]);
        self.assemble_query([("SELECT", columns), ("FROM", table)])
    }

    fn parse_copy_option(&mut self, options: &mut RequestedOptions) -> Result<()> {
        if self.consume_keywords("FORMAT") || self.peek_keywords("CSV") || self.peek_keywords("BINARY") {
            options.format = Some(match self.parse_copy_value()?.to_lowercase().as_str() {
                "text" => CopyFormat::Text,
                "csv" => CopyFormat::Csv,
                "binary" => CopyFormat::Binary,
                other => {
                    return Err(build_option_error(format!(
                        "FORMAT must be text, csv or binary, got {other}"
                    )));
                }
            });
        } else if self.consume_keywords("DELIMITER") {
            options.delimiter = Some(self.parse_copy_character("DELIMITER")?);
        } else if self.consume_keywords("QUOTE") {
            options.quote = Some(self.parse_copy_character("QUOTE")?);
        } else if self.consume_keywords("ESCAPE") {
            options.escape = Some(self.parse_copy_character("ESCAPE")?);
        } else if self.consume_keywords("NULL") {
            options.null = Some(self.parse_copy_value()?);
        } else if self.consume_keywords("HEADER") {
            options.has_header = self.parse_copy_boolean();
        } else if self.consume_any_keywords(&["FORCE_QUOTE", "FORCE QUOTE"]) {
            options.force_quote = Some(if self.consume_token(Token::Mul) {
                Vec::new()
            } else if self.parser.peek_token_ref().token == Token::LParen {
                self.parse_parenthesized_list(Self::parse_identifier)?
            } else {
                self.parse_comma_separated(Self::parse_identifier)?
            });
        } else if self.consume_keywords("ENCODING") {
            let encoding = self.parse_copy_value()?;
            if !["utf8", "utf-8", "unicode"].contains(&encoding.to_lowercase().as_str()) {
                return Err(build_option_error(format!("ENCODING must be UTF8, got {encoding}")));
            }
        } else {
            return self
                .report_expected("FORMAT, DELIMITER, NULL, HEADER, QUOTE, ESCAPE, FORCE_QUOTE or ENCODING");
        }
        Ok(())
    }

    fn parse_copy_value(&mut self) -> Result<String> {
        self.consume_keywords("AS");
        self.parse_optional_string().map_or_else(|| self.parse_identifier(), Ok)
    }

    fn parse_copy_character(&mut self, option: &str) -> Result<u8> {
        let value = self.parse_copy_value()?;
        match value.as_bytes() {
            &[byte] if !b"\r\n".contains(&byte) => Ok(byte),
            _ => Err(build_option_error(format!("{option} must be one ASCII character, got {value:?}"))),
        }
    }

    /// An option without a value is true.
    fn parse_copy_boolean(&mut self) -> bool {
        let value = match self.parser.peek_token_ref().token.to_string().to_lowercase().trim_matches('\'') {
            "true" | "on" | "1" => true,
            "false" | "off" | "0" => false,
            _ => return true,
        };
        self.parser.advance_token();
        value
    }
}

impl RequestedOptions {
    fn resolve_defaults(self) -> Result<CopyOptions> {
        let format = self.format.unwrap_or(CopyFormat::Text);
        let is_csv = format == CopyFormat::Csv;
        if !is_csv && (self.quote.is_some() || self.escape.is_some() || self.force_quote.is_some()) {
            return Err(build_option_error("QUOTE, ESCAPE and FORCE_QUOTE require FORMAT csv"));
        }
        if format == CopyFormat::Binary
            && (self.delimiter.is_some() || self.null.is_some() || self.has_header)
        {
            return Err(build_option_error("DELIMITER, NULL and HEADER cannot be used with FORMAT binary"));
        }
        let quote = self.quote.unwrap_or(b'"');
        let delimiter = self.delimiter.unwrap_or(if is_csv { b',' } else { b'\t' });
        let null = self.null.unwrap_or_else(|| if is_csv { "" } else { "\\N" }.to_owned());
        // In the text format these characters have a meaning after a backslash, so they cannot be escaped.
        let is_ambiguous = match format {
            CopyFormat::Csv => delimiter == quote,
            _ => matches!(delimiter, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9'),
        };
        if is_ambiguous {
            return Err(build_option_error(format!("DELIMITER cannot be {:?}", char::from(delimiter))));
        }
        if null.bytes().any(|byte| byte == delimiter || b"\r\n".contains(&byte) || is_csv && byte == quote) {
            return Err(build_option_error(format!(
                "NULL cannot contain the delimiter, the quote or a line break, got {null:?}"
            )));
        }
        let escape = self.escape.unwrap_or(quote);
        Ok(CopyOptions {
            format,
            delimiter,
            null,
            has_header: self.has_header,
            quote,
            escape,
            force_quote: self.force_quote,
        })
    }
}

fn build_option_error(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, format!("COPY: {message}"))
}
