//! Fills in a line of steps.txt.

use super::table::{Line, Place};
use super::{Builder, SCRATCH, Step, Style, mentions, type_of};
use crate::values::Kind;

enum Token<'a> {
    Text(&'a str),
    /// The index of an operand or a result.
    Operand(usize),
    Result(usize),
    Below(u32),
}

/// A step's code, with its choices made and its holes found.
#[derive(Default)]
struct Pattern<'a> {
    tokens: Vec<Token<'a>>,
    /// Each hole's kind, and its number if it has one.
    operands: Vec<(Kind, &'a str)>,
    results: Vec<(Kind, &'a str)>,
}

impl<'a> Pattern<'a> {
    fn parse(mut code: &'a str) -> Pattern<'a> {
        let mut pattern = Pattern::default();
        while let Some(at) = code.find(['$', '=', '?']) {
            let (mark, rest) = code[at..].split_at(1);
            let (letter, rest) = rest.split_at(usize::from(mark != "?"));
            let (number, rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
            let hole = || (letter.chars().find_map(Kind::of_letter).expect("a hole names its kind"), number);
            let token = match mark {
                "$" => Token::Operand(index_of(&mut pattern.operands, hole())),
                "=" => Token::Result(index_of(&mut pattern.results, hole())),
                _ => Token::Below(number.parse().expect("a question mark has a limit")),
            };
            pattern.tokens.extend([Token::Text(&code[..at]), token]);
            code = rest;
        }
        pattern.tokens.push(Token::Text(code));
        pattern
    }

    fn fill(&self, operands: &[usize], results: &[usize], rng: &mut fastrand::Rng) -> String {
        let text = |token: &Token| match *token {
            Token::Text(text) => text.to_owned(),
            Token::Operand(index) => format!("v{}", operands[index]),
            Token::Result(index) => format!("v{}", results[index]),
            Token::Below(limit) => rng.u32(..limit).to_string(),
        };
        let code: String = self.tokens.iter().map(text).collect();
        if code.ends_with(':') { code } else { code + ";" }
    }
}

fn index_of<'a>(holes: &mut Vec<(Kind, &'a str)>, hole: (Kind, &'a str)) -> usize {
    holes.iter().position(|&other| other == hole && !hole.1.is_empty()).unwrap_or_else(|| {
        holes.push(hole);
        holes.len() - 1
    })
}

impl Builder {
    /// Takes a step. Under a guard, its results keep other values where the guard is false.
    pub(super) fn step(&mut self, line: &Line, code: &str, style: Style, guard: Option<usize>) {
        let pattern = Pattern::parse(code);
        let mut operands = self.operands(&pattern.operands, style);
        let defaults = if guard.is_some() { self.operands(&pattern.results, style) } else { Vec::new() };
        let results: Vec<_> = pattern.results.iter().map(|&(kind, _)| self.result(kind)).collect();

        let mut code =
            pattern.fill(&operands, &results, &mut self.rng).replace('#', &self.kernel.steps.len().to_string());
        if let Some(guard) = guard {
            let start = results.iter().zip(&defaults).map(|(&result, &default)| self.copy(result, default));
            code = start.chain(code.split_inclusive(';').map(|it| format!(" @v{guard} {}", it.trim()))).collect();
            operands.extend(defaults.into_iter().chain([guard]));
        }
        let cell = self.point_at_cell(&code);
        self.add(Step { code, line: Some(line.number), operands, cell });
        for result in results {
            if style == Style::Uniform { self.publish_uniform(result) } else { self.publish(result) }
        }
    }

    /// Makes a step the body of a function, and calls that once or twice. Only a step with one result can be.
    pub(super) fn call(&mut self, line: &Line, code: &str) {
        let pattern = Pattern::parse(code);
        let is_passable = |&(kind, _): &(Kind, &str)| kind != Kind::Pred && kind.bits() >= 32;
        let fits = pattern.results.len() == 1 && pattern.operands.iter().chain(&pattern.results).all(is_passable);
        if !fits || line.place != Place::Anywhere {
            return self.step(line, code, Style::Mixed, None);
        }
        let (name, body) = self.define(&pattern);
        for _ in 0..self.rng.usize(1..3) {
            let operands = self.operands(&pattern.operands, Style::Mixed);
            let result = self.result(pattern.results[0].0);
            let arguments: Vec<_> = operands.iter().map(|operand| format!("v{operand}")).collect();
            let code = format!("call (v{result}), {name}, ({}); // {body}", arguments.join(", "));
            self.add(Step { code, line: Some(line.number), operands, cell: None });
            self.publish(result);
        }
    }

    /// The new function's name and body.
    fn define(&mut self, pattern: &Pattern) -> (String, String) {
        let name = format!("{}_function{}", self.kernel.name, self.kernel.steps.len());
        let declare = |(id, &(kind, _)): (usize, &(Kind, &str))| format!(".reg {} v{id}", type_of(kind));
        let count = pattern.operands.len();
        let parameters = pattern.operands.iter().enumerate().map(declare).collect::<Vec<_>>().join(", ");
        let result = declare((count, &pattern.results[0]));
        let body = pattern.fill(&Vec::from_iter(0..count), &[count], &mut self.rng);
        self.functions += &format!(".func ({result}) {name}({parameters})\n{{\n{SCRATCH}\n{body}\nret;\n}}\n");
        (name, body)
    }

    pub(super) fn copy(&self, to: usize, from: usize) -> String {
        format!("mov{} v{to}, v{from};", type_of(self.kernel.values[to].kind))
    }

    fn operands(&mut self, holes: &[(Kind, &str)], style: Style) -> Vec<usize> {
        let column = |index: usize| holes[..index].iter().filter(|other| other.0 == holes[index].0).count();
        (0..holes.len()).map(|index| self.operand(holes[index].0, style, column(index))).collect()
    }

    fn point_at_cell(&mut self, code: &str) -> Option<usize> {
        let (name, base) = [("cell", "mine"), ("common", "out")].into_iter().find(|(name, _)| mentions(code, name))?;
        let offset = self.reserve(16);
        self.put(format!("add.s64 {name}, {base}, {offset};"));
        Some(offset)
    }

    /// `ptxas` computes in uniform registers only what an instruction can then read from one, which a store cannot.
    fn publish_uniform(&mut self, result: usize) {
        let kind = self.kernel.values[result].kind;
        let code = match kind {
            Kind::I32 => "xor.b32 =, $, t",
            Kind::I64 => "cvt.u64.u32 d0, t; add.s64 =, $, d0",
            _ => return self.publish(result),
        };
        let spread = self.compute(kind, code, &[result]);
        self.publish(spread);
    }
}
