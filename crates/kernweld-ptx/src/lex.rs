//! Text to tokens, and a cursor over them.

use logos::{FilterResult, Lexer, Logos, Skip};

use crate::ast::Position;
use crate::error::{Result, fail};

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\r\n\f\v]+")]
pub(crate) enum Kind {
    #[regex(r"[a-zA-Z_][a-zA-Z0-9_$]*|[$%][a-zA-Z0-9_$]+")]
    Name,
    /// A directive or modifier, such as `.reg` or `.L2::128B`.
    #[regex(r"\.[a-zA-Z0-9_$]+(::[a-zA-Z0-9_]+)*")]
    Dotted,
    #[regex(r"[0-9][a-zA-Z0-9]*")]
    #[regex(r"[0-9]+\.[0-9]*([eE][+-]?[0-9]+)?|[0-9]+[eE][+-][0-9]+")]
    Number,
    #[token("\"", string)]
    String,
    #[regex(r"[-+*/%~!&|^=<>@,;:(){}\[\]]|<<|>>")]
    Punctuation,
    #[token("//", line_comment)]
    #[token("/*", block_comment)]
    End,
}

// Strings and comments are scanned by hand, because unoptimised logos recurses for each character of a negated class.
fn string(lexer: &mut Lexer<Kind>) -> bool {
    let mut bytes = lexer.remainder().bytes().enumerate();
    while let Some((index, byte)) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'\n' => break,
            b'"' => {
                lexer.bump(index + 1);
                return true;
            }
            _ => {}
        }
    }
    false
}

fn line_comment(lexer: &mut Lexer<Kind>) -> Skip {
    let rest = lexer.remainder();
    lexer.bump(rest.find(['\n', '\r']).unwrap_or(rest.len()));
    Skip
}

fn block_comment(lexer: &mut Lexer<Kind>) -> FilterResult<(), ()> {
    let Some(end) = lexer.remainder().find("*/") else { return FilterResult::Error(()) };
    lexer.bump(end + 2);
    FilterResult::Skip
}

#[derive(Clone, Copy)]
pub(crate) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub position: Position,
}

pub(crate) struct Tokens<'a> {
    /// Ends with one token of [`Kind::End`], which the cursor never passes.
    pub all: Vec<Token<'a>>,
    pub at: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(source: &'a str) -> Result<Self> {
        let bytes = source.as_bytes();
        let (mut scanned, mut line, mut line_start) = (0, 1, 0);
        let mut locate = |offset: usize| {
            for index in scanned..offset {
                if bytes[index] == b'\n' || bytes[index] == b'\r' && bytes.get(index + 1) != Some(&b'\n') {
                    (line, line_start) = (line + 1, index + 1);
                }
            }
            scanned = offset;
            Position { line, column: (offset - line_start + 1) as u32 }
        };
        let mut all = Vec::new();
        for (kind, span) in Kind::lexer(source).spanned() {
            let position = locate(span.start);
            match (kind, &source[span.start..]) {
                (Ok(kind), _) => all.push(Token { kind, text: &source[span], position }),
                (_, rest) if rest.starts_with('"') => return fail(position, "this string is never closed"),
                (_, rest) if rest.starts_with("/*") => return fail(position, "this comment is never closed"),
                (_, rest) => {
                    let character = rest.chars().next().unwrap_or_default();
                    return fail(position, format!("unexpected character {character:?}"));
                }
            }
        }
        all.push(Token { kind: Kind::End, text: "", position: locate(source.len()) });
        Ok(Tokens { all, at: 0 })
    }

    pub fn peek(&self) -> Token<'a> {
        self.all[self.at]
    }

    /// The text of the token after the next.
    pub fn second(&self) -> &'a str {
        self.all.get(self.at + 1).map_or("", |token| token.text)
    }

    pub fn advance(&mut self) -> Token<'a> {
        let token = self.peek();
        self.at += usize::from(token.kind != Kind::End);
        token
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.peek().text == text;
        self.at += usize::from(found);
        found
    }

    pub fn eat_kind(&mut self, kind: Kind) -> Option<&'a str> {
        (self.peek().kind == kind).then(|| self.advance().text)
    }

    /// Takes the next token if it is dotted and `convert` knows the word after the dot.
    pub fn eat_dotted<T>(&mut self, convert: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let value = convert(self.peek().text.strip_prefix('.')?)?;
        self.advance();
        Some(value)
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { self.expected(&format!("`{text}`")) }
    }

    pub fn expect_kind(&mut self, kind: Kind, what: &str) -> Result<&'a str> {
        self.eat_kind(kind).map_or_else(|| self.expected(what), Ok)
    }

    pub fn expected<T>(&self, what: &str) -> Result<T> {
        let token = self.peek();
        match token.kind {
            Kind::End => fail(token.position, format!("expected {what}, but the text ends here")),
            _ => fail(token.position, format!("expected {what}, found `{:.60}`", token.text)),
        }
    }

    /// The tokens from `start` up to the cursor, on their lines, with no comments and with regular spacing.
    pub fn text_since(&self, start: usize) -> String {
        let mut text = String::new();
        let mut previous: Option<&Token> = None;
        for token in &self.all[start..self.at] {
            match previous {
                Some(before) if before.position.line != token.position.line => text.push('\n'),
                Some(before) if before.text != "(" && !matches!(token.text, "," | ";" | ":" | "(" | ")") => {
                    text.push(' ');
                }
                _ => {}
            }
            text.push_str(token.text);
            previous = Some(token);
        }
        text
    }
}
