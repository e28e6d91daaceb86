//! Rewrites syntax that sqlparser lacks to equivalent tokens that it parses.
//!
//! The original tokens keep their order and spans. An inserted token has an empty span.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan, Whitespace};

use crate::Dialect;

/// The marker call in PARTITION BY that carries a frame's `EXCLUDE` clause, which the AST cannot represent.
pub(crate) const FRAME_EXCLUSION_FUNCTION: &str = "_frame_exclusion";
/// The table function that `SUMMARIZE` is rewritten to.
pub(crate) const SUMMARIZE_FUNCTION: &str = "_summarize";

/// Keywords that end an unparenthesized row of VALUES.
const ROW_TERMINATORS: &str =
    "AS CROSS EXCEPT FULL GROUP INNER INTERSECT JOIN LATERAL LEFT LIMIT ORDER RIGHT UNION WHERE";
/// Keywords that can start an unparenthesized row of VALUES.
const ROW_STARTERS: &str = "ARRAY CAST DATE FALSE INTERVAL MAP NAMED_STRUCT NULL STRUCT TIMESTAMP TRUE";

pub(super) fn rewrite_tokens(tokens: &mut Vec<TokenWithSpan>, dialect: Dialect) {
    let mut rewriter = Rewriter::new(tokens);
    for index in 0..rewriter.tokens.len() {
        rewriter.flatten_grouping_sets(index);
        rewriter.parenthesize_frame_offset(index);
        rewriter.rewrite_summarize(index);
        rewriter.rewrite_asof_join(index);
        match dialect {
            Dialect::Postgres => {
                rewriter.rewrite_frame_exclusion(index);
                rewriter.rewrite_substring_similar(index);
            }
            Dialect::Databricks => {
                rewriter.rewrite_values(index);
                rewriter.merge_excepted_names(index);
                rewriter.rewrite_row_with_aliases(index);
            }
        }
    }
    let Rewriter { mut edits, .. } = rewriter;
    if edits.is_empty() {
        return;
    }
    edits.sort_by_key(|(index, edit)| (*index, edit.get_order()));
    let mut edits = edits.into_iter().peekable();
    let mut index = 0;
    for mut original in std::mem::take(tokens) {
        let mut suffix = Vec::new();
        if !is_whitespace(&original) {
            while let Some((_, edit)) = edits.next_if(|(edit_index, _)| *edit_index == index) {
                let locate = |location| move |token| TokenWithSpan::new(token, Span::new(location, location));
                match edit {
                    Edit::InsertBefore(inserted) => {
                        tokens.extend(inserted.into_iter().map(locate(original.span.start)))
                    }
                    Edit::Replace(token) => original.token = token,
                    Edit::InsertAfter(inserted) => {
                        suffix.extend(inserted.into_iter().map(locate(original.span.end)))
                    }
                }
            }
            index += 1;
        }
        tokens.push(original);
        tokens.extend(suffix);
    }
}

fn is_whitespace(token: &TokenWithSpan) -> bool {
    matches!(token.token, Token::Whitespace(_))
}

/// Tokenizes `text`, whose tokens are separated by spaces.
fn build_tokens(text: &str) -> Vec<Token> {
    let build_token = |text| match text {
        "(" => Token::LParen,
        ")" => Token::RParen,
        "," => Token::Comma,
        "*" => Token::Mul,
        word => Token::make_word(word, None),
    };
    text.split(' ').map(build_token).collect()
}

enum Edit {
    InsertBefore(Vec<Token>),
    Replace(Token),
    InsertAfter(Vec<Token>),
}

impl Edit {
    fn get_order(&self) -> u8 {
        match self {
            Self::InsertBefore(_) => 0,
            Self::Replace(_) => 1,
            Self::InsertAfter(_) => 2,
        }
    }
}

/// All indexes refer to `tokens`, which excludes whitespace. An index past either end reads as `EOF`.
struct Rewriter<'a> {
    tokens: Vec<&'a Token>,
    /// For each token, the innermost `(` around it. For a `)`, that is its own `(`.
    parents: Vec<Option<usize>>,
    /// For a `(` or `[`, its closing token. For any other token, its own index.
    ends: Vec<usize>,
    edits: Vec<(usize, Edit)>,
}

impl<'a> Rewriter<'a> {
    fn new(tokens: &'a [TokenWithSpan]) -> Self {
        let tokens: Vec<_> =
            tokens.iter().filter(|token| !is_whitespace(token)).map(|token| &token.token).collect();
        let (mut parents, mut ends, mut open) = (Vec::new(), Vec::from_iter(0..tokens.len()), Vec::new());
        for (index, token) in tokens.iter().enumerate() {
            parents.push(open.last().copied());
            match token {
                Token::LParen | Token::LBracket => open.push(index),
                Token::RParen | Token::RBracket => {
                    open.pop().into_iter().for_each(|start| ends[start] = index)
                }
                Token::SemiColon => open.clear(),
                _ => {}
            }
        }
        Self { tokens, parents, ends, edits: Vec::new() }
    }

    fn get_token(&self, index: usize) -> &'a Token {
        self.tokens.get(index).copied().unwrap_or(&Token::EOF)
    }

    /// Returns whether the token is one of the space-separated `keywords`.
    fn is_keyword(&self, index: usize, keywords: &str) -> bool {
        matches!(self.get_token(index), Token::Word(word)
            if word.quote_style.is_none() && keywords.split(' ').any(|keyword| keyword.eq_ignore_ascii_case(&word.value)))
    }

    fn is_non_keyword_name(&self, index: usize) -> bool {
        matches!(self.get_token(index), Token::Word(word) if word.keyword == Keyword::NoKeyword)
    }

    fn is_statement_start(&self, index: usize) -> bool {
        matches!(self.get_token(index.wrapping_sub(1)), Token::EOF | Token::SemiColon)
    }

    /// Iterates from `start` to the end of the enclosing parentheses or statement, skipping nested ones.
    fn iter_siblings(&self, start: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(start), |&index| Some(self.ends.get(index)? + 1)).take_while(|&index| {
            !matches!(self.get_token(index), Token::RParen | Token::SemiColon | Token::EOF)
        })
    }

    fn insert_before(&mut self, index: usize, text: &str) {
        self.edits.push((index, Edit::InsertBefore(build_tokens(text))));
    }

    fn insert_after(&mut self, index: usize, text: &str) {
        self.edits.push((index, Edit::InsertAfter(build_tokens(text))));
    }

    fn remove_tokens(&mut self, indexes: impl IntoIterator<Item = usize>) {
        self.edits.extend(
            indexes.into_iter().map(|index| (index, Edit::Replace(Token::Whitespace(Whitespace::Space)))),
        );
    }

    fn starts_grouping_sets(&self, index: usize) -> bool {
        self.is_keyword(index, "GROUPING")
            && self.is_keyword(index.wrapping_add(1), "SETS")
            && *self.get_token(index.wrapping_add(2)) == Token::LParen
    }

    /// `GROUPING SETS (a, GROUPING SETS (b, c))` is `GROUPING SETS (a, b, c)`.
    fn flatten_grouping_sets(&mut self, index: usize) {
        if self.starts_grouping_sets(index)
            && self.parents[index].is_some_and(|parent| self.starts_grouping_sets(parent.wrapping_sub(2)))
        {
            self.remove_tokens([index, index + 1, index + 2, self.ends[index + 2]]);
        }
    }

    /// The parser ends a frame offset such as `'1 day'::interval` after the string.
    fn parenthesize_frame_offset(&mut self, index: usize) {
        if matches!(
            (self.get_token(index), self.get_token(index + 1)),
            (Token::SingleQuotedString(_), Token::DoubleColon)
        ) && self.is_keyword(index + 3, "PRECEDING FOLLOWING")
        {
            self.insert_before(index, "(");
            self.insert_after(index + 2, ")");
        }
    }

    /// Moves `EXCLUDE ...` from the end of a window specification to a marker in its PARTITION BY.
    fn rewrite_frame_exclusion(&mut self, index: usize) {
        if !self.is_keyword(index, "EXCLUDE")
            || !self.is_keyword(index.wrapping_sub(1), "PRECEDING FOLLOWING ROW")
        {
            return;
        }
        let Some(open) = self.parents[index] else { return };
        let is_followed_by = |words: &str| {
            let words: Vec<_> = words.split(' ').collect();
            self.ends[open] == index + words.len() + 1
                && words.iter().enumerate().all(|(offset, word)| self.is_keyword(index + 1 + offset, word))
        };
        let Some(words) =
            ["CURRENT ROW", "GROUP", "TIES", "NO OTHERS"].into_iter().find(|words| is_followed_by(words))
        else {
            return;
        };
        self.remove_tokens(index..self.ends[open]);
        let marker =
            format!("{FRAME_EXCLUSION_FUNCTION} ( exclude_{} )", words.to_lowercase().replace(' ', "_"));
        let start = open + 1 + usize::from(self.is_non_keyword_name(open + 1));
        if self.is_keyword(start, "PARTITION") {
            self.insert_after(start + 1, &format!("{marker} ,"));
        } else {
            self.insert_before(start, &format!("PARTITION BY {marker}"));
        }
    }

    /// `substring(s SIMILAR p ESCAPE e)` is `substring(s FROM p FOR e)`.
    fn rewrite_substring_similar(&mut self, index: usize) {
        if self.is_keyword(index, "SUBSTRING") && *self.get_token(index + 1) == Token::LParen {
            let find = |keyword| {
                self.iter_siblings(index + 2)
                    .find(|&index| self.is_keyword(index, keyword) && !self.is_keyword(index + 1, "TO"))
            };
            if let (Some(similar), Some(escape)) = (find("SIMILAR"), find("ESCAPE")) {
                self.edits.extend(
                    [(similar, "FROM"), (escape, "FOR")]
                        .map(|(index, keyword)| (index, Edit::Replace(Token::make_keyword(keyword)))),
                );
            }
        }
    }

    /// Rewrites every form of ASOF JOIN to `[GLOBAL] ASOF JOIN table MATCH_CONDITION (condition) ...`. The AST
    /// has no left ASOF join, so `GLOBAL` stands for `LEFT`. `TRUE` stands for a missing `MATCH_CONDITION`.
    fn rewrite_asof_join(&mut self, index: usize) {
        if !self.is_keyword(index, "ASOF") {
            return;
        }
        let is_modifier = |index: &usize| self.is_keyword(*index, "INNER LEFT OUTER");
        let before = (index.saturating_sub(2)..index).rev().take_while(is_modifier);
        let after: Vec<_> = (index + 1..index + 3).take_while(is_modifier).collect();
        let join = index + after.len() + 1;
        if !self.is_keyword(join, "JOIN") {
            return;
        }
        let modifiers: Vec<_> = before.chain(after).collect();
        let is_left = modifiers.iter().any(|&index| self.is_keyword(index, "LEFT"));
        if modifiers.iter().any(|&index| self.is_keyword(index, if is_left { "INNER" } else { "OUTER" })) {
            return;
        }
        self.remove_tokens(modifiers);
        if is_left {
            self.insert_before(index, "GLOBAL");
        }
        let condition = self
            .iter_siblings(join + 1)
            .find(|&index| self.is_keyword(index, "JOIN MATCH_CONDITION ON USING"));
        if let Some(condition) = condition.filter(|&index| self.is_keyword(index, "ON USING")) {
            self.insert_before(condition, "MATCH_CONDITION ( TRUE )");
        }
    }

    /// Rewrites `SUMMARIZE query` and `SUMMARIZE table`, as a statement or a subquery in FROM.
    fn rewrite_summarize(&mut self, index: usize) {
        let is_subquery = *self.get_token(index.wrapping_sub(1)) == Token::LParen
            && self.is_keyword(index.wrapping_sub(2), "FROM JOIN");
        if !self.is_keyword(index, "SUMMARIZE") || !(self.is_statement_start(index) || is_subquery) {
            return;
        }
        let Some(last) = self.iter_siblings(index + 1).last() else { return };
        let is_query = self.is_keyword(index + 1, "SELECT WITH VALUES FROM")
            || *self.get_token(index + 1) == Token::LParen;
        self.edits.push((index, Edit::Replace(Token::make_keyword("SELECT"))));
        self.insert_after(
            index,
            &format!("* FROM {SUMMARIZE_FUNCTION} ( ({}", if is_query { "" } else { " SELECT * FROM" }),
        );
        self.insert_after(self.ends[last], ") )");
    }

    /// Parenthesizes the rows of `VALUES 1, 2`, and turns the query `VALUES (1) AS t(a)` into a SELECT.
    fn rewrite_values(&mut self, index: usize) {
        if !self.is_keyword(index, "VALUES") {
            return;
        }
        let previous = index.wrapping_sub(1);
        let is_table = self.is_keyword(previous, "FROM JOIN");
        let is_query = self.is_statement_start(index)
            || self.is_keyword(previous, "ALL AS EXCEPT INTERSECT UNION")
            || *self.get_token(previous) == Token::LParen;
        let is_parenthesized = match self.get_token(index + 1) {
            _ if !is_table && !is_query => return,
            Token::LParen => true,
            Token::Number(..) | Token::SingleQuotedString(_) | Token::DoubleQuotedString(_) => false,
            Token::Minus if is_table => false,
            _ if self.is_keyword(index + 1, ROW_STARTERS) => false,
            _ => return,
        };
        let is_alias = |index: usize| {
            let follows_operand = matches!(
                self.get_token(index - 1),
                Token::RParen
                    | Token::Number(..)
                    | Token::SingleQuotedString(_)
                    | Token::DoubleQuotedString(_)
            );
            self.is_non_keyword_name(index)
                && (follows_operand || self.is_keyword(index - 1, "NULL TRUE FALSE"))
        };
        let is_end = |index: usize| {
            self.is_keyword(index, ROW_TERMINATORS) || self.is_keyword(index, "VALUES") || is_alias(index)
        };
        let siblings: Vec<_> = self.iter_siblings(index + 1).take_while(|&index| !is_end(index)).collect();
        let Some(end) = siblings.last().map(|&last| self.ends[last] + 1) else { return };
        if is_query && (self.is_keyword(end, "AS") || is_alias(end)) {
            self.insert_before(index, "SELECT * FROM");
        }
        if !is_parenthesized {
            self.insert_after(index, "(");
            for comma in siblings {
                if *self.get_token(comma) == Token::Comma {
                    self.insert_before(comma, ")");
                    self.insert_after(comma, "(");
                }
            }
            self.insert_after(end - 1, ")");
        }
    }

    /// Merges each dotted name in `* EXCEPT (a.b, ...)` into one unquoted word, which the binder splits.
    fn merge_excepted_names(&mut self, index: usize) {
        if *self.get_token(index) != Token::Mul
            || !self.is_keyword(index + 1, "EXCEPT")
            || *self.get_token(index + 2) != Token::LParen
        {
            return;
        }
        let siblings: Vec<_> = self.iter_siblings(index + 3).collect();
        let names: Vec<_> = siblings.split(|&index| *self.get_token(index) == Token::Comma).collect();
        for name in names {
            let format_token = |(offset, &index): (usize, &usize)| match self.get_token(index) {
                Token::Period if offset % 2 == 1 => Some(".".to_owned()),
                Token::Word(word) if offset % 2 == 0 => Some(match word.quote_style {
                    Some(_) => Dialect::Databricks.quote_identifier(&word.value),
                    None => word.value.clone(),
                }),
                _ => None,
            };
            if name.len() > 1
                && let Some(text) = name.iter().enumerate().map(format_token).collect::<Option<String>>()
            {
                self.edits.push((name[0], Edit::Replace(Token::make_word(&text, None))));
                self.remove_tokens(name[1..].iter().copied());
            }
        }
    }

    /// `(a AS x, b AS y)` in a select list or an argument list is `struct(a AS x, b AS y)`.
    fn rewrite_row_with_aliases(&mut self, index: usize) {
        let previous = index.wrapping_sub(1);
        if *self.get_token(index) == Token::LParen
            && (*self.get_token(previous) == Token::Comma || self.is_keyword(previous, "SELECT"))
            && *self.get_token(index + 1) != Token::LParen
            && !self.is_keyword(index + 1, "SELECT WITH VALUES FROM TABLE")
            && self
                .iter_siblings(index + 1)
                .any(|index| self.is_keyword(index, "AS") && *self.get_token(index + 2) == Token::Comma)
        {
            self.insert_before(index, "STRUCT");
        }
    }
}
