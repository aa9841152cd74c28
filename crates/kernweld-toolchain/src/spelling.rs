//! Spellings that nvcc takes and clang refuses, whatever its flags. Clang is given a copy without them, in which every line
//! keeps its number.

use std::ops::Range;

/// The text with clang's spellings, if it had any of the others.
pub(crate) fn for_clang(text: &[u8]) -> Option<Vec<u8>> {
    let mut source = Source { text, tokens: tokens(text), edits: Vec::new(), is_in_launch: false };
    for at in 0..source.tokens.len() {
        match source.token(at) {
            b"<" | b">" => source.join_chevrons(at),
            b"asm" | b"__asm" | b"__asm__" => source.escape_registers(at),
            b"#" => source.drop_stray_unroll(at),
            b"__device__" => source.drop_device_beside_shared(at),
            _ => {}
        }
    }
    (!source.edits.is_empty()).then(|| source.edited())
}

struct Source<'a> {
    text: &'a [u8],
    tokens: Vec<Range<usize>>,
    edits: Vec<(Range<usize>, &'static str)>,
    /// Whether a launch's `<<<` waits for its `>>>`.
    is_in_launch: bool,
}

impl<'a> Source<'a> {
    /// It is empty outside the text.
    fn token(&self, at: usize) -> &'a [u8] {
        self.tokens.get(at).map_or(&[], |place| &self.text[place.clone()])
    }

    fn has(&self, at: usize, words: &[&str]) -> bool {
        words.iter().zip(at..).all(|(word, at)| self.token(at) == word.as_bytes())
    }

    fn replace(&mut self, at: usize, by: &'static str) {
        self.edits.push((self.tokens[at].clone(), by));
    }

    /// Editors that know only C++ turn a launch into `kernel << <1, 32 >> > ()`.
    fn join_chevrons(&mut self, at: usize) {
        let opens = self.has(at, &["<", "<", "<"]) && self.token(at.wrapping_sub(1)) != b"operator";
        if !(opens || self.is_in_launch && self.has(at, &[">", ">", ">", "("])) {
            return;
        }
        self.is_in_launch = opens;
        if self.tokens[at + 2].start != self.tokens[at].start + 2 {
            self.replace(at, if opens { "<<<" } else { " >>>" });
            self.replace(at + 1, "");
            self.replace(at + 2, "");
        }
    }

    /// In assembly with operands, clang wants `%%laneid` for `%laneid`. One letter before an operand is a modifier.
    fn escape_registers(&mut self, at: usize) {
        let Some(end) = self.start_of_operands(at) else { return };
        for literal in self.tokens[at..end].iter().filter(|place| self.text[place.end - 1] == b'"') {
            let mut place = literal.start;
            while place < literal.end {
                match &self.text[place..literal.end] {
                    [b'%', b'%', ..] => place += 1,
                    [b'%', _, b'0'..=b'9' | b'[', ..] => {}
                    [b'%', b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] => self.edits.push((place..place, "%")),
                    _ => {}
                }
                place += 1;
            }
        }
    }

    /// The first colon of the `asm` statement at `at`.
    fn start_of_operands(&self, at: usize) -> Option<usize> {
        let is_volatile = matches!(self.token(at + 1), b"volatile" | b"__volatile" | b"__volatile__");
        let open = Some(at + 1 + usize::from(is_volatile)).filter(|&open| self.token(open) == b"(")?;
        let mut depth = 0;
        for at in open..self.tokens.len() {
            match self.token(at) {
                b":" => return Some(at),
                b")" if depth == 1 => break,
                b")" => depth -= 1,
                b"(" => depth += 1,
                _ => {}
            }
        }
        None
    }

    /// nvcc only warns of a `#pragma unroll` that no loop follows. A directive or a macro may yet lead to one.
    fn drop_stray_unroll(&mut self, at: usize) {
        if !self.has(at, &["#", "pragma", "unroll"]) {
            return;
        }
        let start = self.tokens[at].start;
        let end = start + line_length(&self.text[start..]);
        let next = self.tokens.partition_point(|place| place.start < end);
        if !matches!(self.token(next), b"for" | b"while" | b"do" | b"#" | [b'A'..=b'Z' | b'_', ..]) {
            (at..next).for_each(|at| self.replace(at, ""));
        }
    }

    /// `__device__` adds nothing to `__shared__`, and clang refuses it in a function.
    fn drop_device_beside_shared(&mut self, at: usize) {
        if [at.wrapping_sub(1), at + 1].into_iter().any(|beside| self.token(beside) == b"__shared__") {
            self.replace(at, "");
        }
    }

    fn edited(mut self) -> Vec<u8> {
        self.edits.sort_by_key(|(place, _)| place.start);
        let (mut edited, mut done) = (Vec::new(), 0);
        for (place, by) in self.edits {
            if place.start >= done {
                edited.extend([&self.text[done..place.start], by.as_bytes()].concat());
                done = place.end;
            }
        }
        [&edited, &self.text[done..]].concat()
    }
}

/// Where the words, literals and single signs are.
fn tokens(text: &[u8]) -> Vec<Range<usize>> {
    let (mut tokens, mut at) = (Vec::new(), 0);
    while at < text.len() {
        let rest = &text[at..];
        let (length, counts) = match rest {
            [b'/', b'/', ..] => (line_length(rest), false),
            [b'/', b'*', inside @ ..] => (2 + length_through(inside, b"*/"), false),
            [b'R', b'"', ..] | [b'L' | b'u' | b'U', b'R', b'"', ..] | [b'u', b'8', b'R', b'"', ..] => {
                (raw_length(rest), true)
            }
            [b'"' | b'\'', ..] => (quoted_length(rest), true),
            [b'0'..=b'9', ..] => (rest.iter().take_while(|&&byte| is_in_word(byte) || byte == b'\'').count(), true),
            _ if is_in_word(rest[0]) => (rest.iter().take_while(|&&byte| is_in_word(byte)).count(), true),
            _ => (1, !rest[0].is_ascii_whitespace() && rest[0] != b'\\'),
        };
        tokens.extend(counts.then_some(at..at + length));
        at += length;
    }
    tokens
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// Up to the end of the first `closer`, or of the text.
fn length_through(text: &[u8], closer: &[u8]) -> usize {
    text.windows(closer.len()).position(|window| window == closer).map_or(text.len(), |at| at + closer.len())
}

/// Up to the first line break that no backslash continues.
fn line_length(text: &[u8]) -> usize {
    let is_end = |&at: &usize| text[at] == b'\n' && !matches!(text[..at], [.., b'\\'] | [.., b'\\', b'\r']);
    (0..text.len()).find(is_end).unwrap_or(text.len())
}

/// A quote that is not closed on its line, as in an `#error`, ends there.
fn quoted_length(text: &[u8]) -> usize {
    let mut at = 1;
    loop {
        at += match text[at..] {
            [b'\\', b'\r', b'\n', ..] => 3,
            [b'\\', _, ..] => 2,
            [] | [b'\n', ..] => return at,
            [byte, ..] if byte == text[0] => return at + 1,
            _ => 1,
        };
    }
}

fn raw_length(text: &[u8]) -> usize {
    let start = length_through(text, b"\"");
    let delimiter = text[start..].iter().take_while(|&&byte| byte != b'(');
    start + length_through(&text[start..], &Vec::from_iter(b")".iter().chain(delimiter).chain(b"\"").copied()))
}
