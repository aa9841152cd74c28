//! Reads a kernel's text, folding nothing. Blocks are numbered in order, and a value is defined above its uses.

use crate::*;
use rustc_hash::FxHashMap;
use std::str::FromStr;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ParseError {
    #[error("line {0}: {1}")]
    Syntax(usize, String),
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

type Parsed<T> = Result<T, String>;

/// The kernel, verified.
pub fn parse(text: &str) -> Result<Kernel, ParseError> {
    let (builder, values) = (Builder::new(Header::new("")), FxHashMap::default());
    let mut parser = Parser { builder, values, exits: Vec::new(), blocks: 0 };
    let lines = text.trim_start_matches('\u{feff}').lines().map(|line| line.split('#').next().unwrap_or_default());
    for (number, line) in (1..).zip(lines.clone()) {
        parser.line(line.trim()).map_err(|what| ParseError::Syntax(number, what))?;
    }
    if parser.blocks == 0 || parser.exits.len() != parser.blocks {
        return Err(ParseError::Syntax(lines.count(), "the text ends before a block's exit".into()));
    }
    let mut kernel = parser.builder.into_unclean();
    kernel.blocks.iter_mut().zip(parser.exits).for_each(|(block, exit)| block.exit = exit);
    verify(&kernel)?;
    Ok(kernel)
}

struct Parser<'a> {
    builder: Builder<'static>,
    values: FxHashMap<&'a str, Value>,
    exits: Vec<Exit>,
    blocks: usize,
}

fn number<T: FromStr>(word: Option<&str>) -> Parsed<T> {
    word.and_then(|word| word.parse().ok()).ok_or_else(|| format!("`{}` is not a number", word.unwrap_or_default()))
}

fn ty(word: &str) -> Parsed<Type> {
    Type::from_word(word.trim()).ok_or_else(|| format!("`{word}` is not a type"))
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim()))
}

/// The parts between commas that are not in brackets.
fn list(text: &str) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    let separates = move |it: char| {
        is_inside = it == '(' || is_inside && it != ')';
        it == ',' && !is_inside
    };
    text.split(separates).map(str::trim).filter(|part| !part.is_empty())
}

/// `b3(a, b)` as the block and the text in its brackets.
fn block(text: &str) -> Parsed<(Block, &str)> {
    let (name, inside) = text.split_once('(').unwrap_or((text, ")"));
    let inside = inside.trim().strip_suffix(')').ok_or("a bracket is not closed")?;
    Ok((Block(number(name.trim().strip_prefix('b'))?), inside))
}

/// `a: b32, b: bool`.
fn definitions(text: &str) -> Parsed<Vec<(&str, Type)>> {
    let typed = |part| {
        let (name, its_type) = str::split_once(part, ':').ok_or_else(|| format!("`{part}` has no type"))?;
        Ok((name.trim(), ty(its_type)?))
    };
    list(text).map(typed).collect()
}

impl<'a> Parser<'a> {
    fn line(&mut self, line: &'a str) -> Parsed<()> {
        let (is_open, header) = (self.exits.len() < self.blocks, self.builder.header_mut());
        let exit = match first_word(line) {
            ("", _) => return Ok(()),
            ("kernel", rest) if self.blocks == 0 => return read_header(header, rest),
            ("variable", rest) if self.blocks == 0 => {
                let (name, bytes) = first_word(rest);
                header.variables.push((name.into(), number(Some(bytes))?));
                return Ok(());
            }
            ("table", digits) if self.blocks == 0 => {
                let byte = |at: usize| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
                let bytes = (0..digits.len()).step_by(2).map(byte).collect::<Option<_>>();
                header.tables.push(bytes.ok_or("a table is pairs of hexadecimal digits")?);
                return Ok(());
            }
            _ if !is_open => return self.open(line.strip_suffix(':').ok_or("a block must start here")?),
            ("return", "") => Exit::Return,
            ("trap", "") => Exit::Trap,
            ("jump", edge) => Exit::Jump(self.edge(edge)?),
            ("branch", rest) => match list(rest).collect::<Vec<_>>()[..] {
                [condition, yes, no] => Exit::Branch(self.value(condition)?, [self.edge(yes)?, self.edge(no)?]),
                _ => return Err("a branch has a condition and two edges".into()),
            },
            _ => return self.instruction(line),
        };
        self.exits.push(exit);
        Ok(())
    }

    fn open(&mut self, text: &'a str) -> Parsed<()> {
        let (block, parameters) = block(text)?;
        if block.index() != self.blocks {
            return Err(format!("the next block is b{}", self.blocks));
        }
        if block != Kernel::ENTRY {
            self.builder.block();
        }
        self.blocks += 1;
        self.builder.switch_to(block);
        definitions(parameters)?.into_iter().try_for_each(|(name, ty)| {
            let value = self.builder.parameter(block, ty);
            self.define(name, value)
        })
    }

    fn define(&mut self, name: &'a str, value: Value) -> Parsed<()> {
        self.values.insert(name, value).map_or(Ok(()), |_| Err(format!("`{name}` is defined twice")))
    }

    fn instruction(&mut self, line: &'a str) -> Parsed<()> {
        let (results, rest) = line.split_once('=').unwrap_or(("", line));
        let (name, mut operands) = first_word(rest);
        let op = super::op::parse(name).ok_or_else(|| format!("`{name}` is not an operation"))?;
        let mut guard = None;
        if let Some((before, last)) = operands.rsplit_once(char::is_whitespace)
            && let Some((before, "if")) = before.trim_end().rsplit_once(char::is_whitespace)
        {
            (operands, guard) = (before, Some(self.value(last)?));
        }
        let (names, types): (Vec<_>, Vec<_>) = definitions(results)?.into_iter().unzip();
        let operands = self.values(operands)?;
        let results = self.builder.append(op, &types, &operands, guard);
        names.into_iter().zip(results).try_for_each(|(name, value)| self.define(name, value))
    }

    fn edge(&mut self, text: &str) -> Parsed<Edge> {
        let (to, values) = block(text)?;
        Ok(Edge { to, values: self.values(values)? })
    }

    fn values(&mut self, text: &str) -> Parsed<Vec<Value>> {
        list(text).map(|part| self.value(part)).collect()
    }

    fn value(&mut self, text: &str) -> Parsed<Value> {
        if let Ok(holds) = text.parse::<bool>() {
            return Ok(self.builder.literal(Type::Bool, holds.into()));
        }
        let Some((digits, its_type)) = text.split_once(':') else {
            return self.values.get(text).copied().ok_or_else(|| format!("`{text}` is not defined above"));
        };
        let (digits, ty) = (digits.trim(), ty(its_type)?);
        let bits = match digits.strip_prefix("0x") {
            _ if digits == "undefined" => return Ok(self.builder.undefined(ty)),
            Some(hex) => u64::from_str_radix(hex, 16).map_err(|_| format!("`{digits}` is not a number"))?,
            None => number::<i64>(Some(digits))? as u64,
        };
        if bits > ty.mask() && ty.signed(bits) != bits as i64 {
            return Err(format!("`{digits}` does not fit in a {}", ty.word()));
        }
        Ok(self.builder.literal(ty, bits))
    }
}

fn read_header(header: &mut Header, text: &str) -> Parsed<()> {
    let mut words = text.split_whitespace();
    header.name = words.next().ok_or("the kernel has no name")?.into();
    while let Some(key) = words.next() {
        let mut next = || number(words.next());
        match key {
            "lifted" => header.is_lifted = true,
            "version" => header.version = (next()?, next()?),
            "arguments" => header.argument_bytes = next()?,
            "shared" => (header.shared_bytes, header.shared_alignment) = (next()?, next()?),
            "local" => (header.local_bytes, header.local_alignment) = (next()?, next()?),
            "grid" => header.grid = Some([next()?, next()?, next()?]),
            "block" => header.block = Some([next()?, next()?, next()?]),
            "threads" => header.max_threads = next()?,
            "target" => header.target = words.next().ok_or("the target is missing")?.into(),
            _ => return Err(format!("`{key}` is no part of a header")),
        }
    }
    Ok(())
}
