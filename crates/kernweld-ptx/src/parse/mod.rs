//! A recursive-descent parser. This file reads what stands at the top level of a module.

mod body;
mod constant;
mod operand;
mod scope;
mod variable;

use rustc_hash::FxHashSet;

use crate::ast::*;
use crate::error::{Result, fail};
use crate::lex::{Kind, Tokens};
use crate::names;

/// Longer text is refused.
pub const MAX_SOURCE_BYTES: usize = 256 << 20;
/// How deeply scopes, operands, initialisers and constant expressions may nest.
pub const MAX_NESTING: u32 = 64;

/// Reads a module and resolves its scopes. It does not [`verify`](crate::verify) it.
pub fn parse(source: &str) -> Result<Module> {
    if source.len() > MAX_SOURCE_BYTES {
        let limit = MAX_SOURCE_BYTES >> 20;
        return fail(Position::default(), format!("the PTX is longer than the limit of {limit} MiB; split the module"));
    }
    // Editors put a byte-order mark in front, and embedded PTX ends like a C string.
    let tokens = Tokens::new(source.trim_start_matches('\u{feff}').trim_end_matches('\0'))?;
    let debug_names = names_in_sections(&tokens);
    Parser { tokens, debug_names, scopes: scope::Scopes::default(), depth: 0, padding: 0 }.module()
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    /// The names that debug sections mention. Sections are kept as text, so these labels must keep their names.
    debug_names: FxHashSet<&'a str>,
    scopes: scope::Scopes<'a>,
    depth: u32,
    /// How many zeros have been filled into short rows of initialisers.
    padding: u64,
}

fn names_in_sections<'a>(tokens: &Tokens<'a>) -> FxHashSet<&'a str> {
    let mut inside = false;
    let mut names = FxHashSet::default();
    for token in &tokens.all {
        match token.text {
            ".section" => inside = true,
            "}" => inside = false,
            name if inside && token.kind == Kind::Name => _ = names.insert(name),
            _ => {}
        }
    }
    names
}

impl Parser<'_> {
    fn module(mut self) -> Result<Module> {
        self.tokens.expect(".version")?;
        let numbers = self.tokens.peek().text.split_once('.');
        let Some(version) = numbers.and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok())) else {
            return self.tokens.expected("a version such as 7.8");
        };
        self.tokens.advance();
        self.tokens.expect(".target")?;
        let target = self.separated(|parser| parser.name("a target such as sm_70"))?;
        let address_size = if self.tokens.eat(".address_size") { self.unsigned()? } else { 32 };
        let mut items = Vec::new();
        while self.tokens.peek().kind != Kind::End {
            if let Some(directive) = self.directive()? {
                items.push(Item::Directive(directive));
                continue;
            }
            let position = self.tokens.peek().position;
            let linkage = self.linkage();
            if matches!(self.tokens.peek().text, ".entry" | ".func") {
                items.push(Item::Function(self.function(linkage, position)?));
            } else {
                let shape = self.variable_shape(linkage, "a function, a variable or a directive")?;
                items.extend(self.separated(|parser| parser.variable(&shape))?.into_iter().map(Item::Variable));
                self.tokens.expect(";")?;
            }
        }
        Ok(Module { version, target, address_size, items })
    }

    fn linkage(&mut self) -> Linkage {
        let named = |word: &str| {
            let all = [Linkage::Visible, Linkage::Extern, Linkage::Weak, Linkage::Common];
            all.into_iter().find(|linkage| linkage.name() == Some(word))
        };
        self.tokens.eat_dotted(named).unwrap_or_default()
    }

    /// One of the directives that are kept as text, if it comes next.
    fn directive(&mut self) -> Result<Option<String>> {
        let start = self.tokens.at;
        match self.tokens.peek().text {
            ".pragma" | ".alias" => self.skip_past(";")?,
            ".section" => self.skip_past("}")?,
            ".file" | ".loc" => {
                let line = self.tokens.advance().position.line;
                self.tokens.expect_kind(Kind::Number, "a file number")?;
                while self.continues_location(line) {
                    self.tokens.advance();
                }
            }
            _ => return Ok(None),
        }
        Ok(Some(self.tokens.text_since(start)))
    }

    /// `.file` and `.loc` have no semicolon.
    fn continues_location(&self, line: u32) -> bool {
        let next = self.tokens.peek();
        let label = next.kind == Kind::Name && self.tokens.all[self.tokens.at - 1].text == "function_name";
        let part = matches!(next.kind, Kind::Number | Kind::String)
            || matches!(next.text, "," | "+" | "function_name" | "inlined_at");
        next.position.line == line && (label || part)
    }

    fn skip_past(&mut self, end: &str) -> Result<()> {
        while !self.tokens.eat(end) {
            if self.tokens.advance().kind == Kind::End {
                return self.tokens.expect(end);
            }
        }
        Ok(())
    }

    fn function(&mut self, linkage: Linkage, position: Position) -> Result<Function> {
        let is_kernel = self.tokens.advance().text == ".entry";
        let mut function = Function { linkage, is_kernel, position, ..self.signature()? };
        if !self.tokens.eat(";") {
            function.body = Some(self.body(&function)?);
        }
        names::make_unique(&mut function);
        Ok(function)
    }

    /// `(returns) name (parameters) attributes`.
    fn signature(&mut self) -> Result<Function> {
        let returns = self.parameters()?;
        let name = self.name("the function's name")?;
        let params = self.parameters()?;
        let mut attributes = Vec::new();
        while self.tokens.peek().kind == Kind::Dotted {
            let name = match self.directive()? {
                Some(pragma) => Word::from(&pragma[1..]),
                None => Word::from(&self.tokens.advance().text[1..]),
            };
            let has_values = self.tokens.peek().kind == Kind::Number;
            let values = if has_values { self.separated(Self::unsigned)? } else { Vec::new() };
            attributes.push(Attribute { name, values });
        }
        Ok(Function { name, returns, params, attributes, ..Function::default() })
    }

    fn parameters(&mut self) -> Result<Vec<Variable>> {
        if !self.tokens.eat("(") {
            return Ok(Vec::new());
        }
        self.list_until(")", |parser| {
            let shape = parser.variable_shape(Linkage::Internal, "a parameter")?;
            parser.variable(&shape)
        })
    }

    fn name(&mut self, what: &str) -> Result<Word> {
        self.tokens.expect_kind(Kind::Name, what).map(Word::from)
    }

    /// One element or more, with commas between.
    fn separated<T>(&mut self, mut element: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut elements = vec![element(self)?];
        while self.tokens.eat(",") {
            elements.push(element(self)?);
        }
        Ok(elements)
    }

    /// Any number of elements, with commas between, and then `close`.
    fn list_until<T>(&mut self, close: &str, element: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.tokens.eat(close) {
            return Ok(Vec::new());
        }
        let elements = self.nested(|parser| parser.separated(element))?;
        if self.tokens.eat(close) { Ok(elements) } else { self.tokens.expected(&format!("`,` or `{close}`")) }
    }

    /// All recursion goes through here.
    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_NESTING {
            return fail(self.tokens.peek().position, format!("nested deeper than the limit of {MAX_NESTING} levels"));
        }
        self.depth += 1;
        let result = inner(self);
        self.depth -= 1;
        result
    }
}
