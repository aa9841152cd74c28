//! Parses `nvdisasm`'s listings. This is syntax alone: what is not understood becomes a name, which nothing accepts.

use crate::cubin::INSTRUCTION_BYTES;
use crate::refusal::{Culprit, Refusal};

/// Modifiers that say what to keep in the caches and how much to fetch, and that the IR has no word for.
pub(crate) const CACHE_HINTS: [&str; 8] = ["EL", "EU", "LU", "NA", "EN", "LTC64B", "LTC128B", "LTC256B"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum File {
    General,
    Uniform,
    Predicate,
    UniformPredicate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Register {
    pub file: File,
    pub index: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source<'a> {
    Register(Register),
    Integer(i64),
    /// A NaN is printed without its payload.
    Float(f64),
    /// `c[bank][index + offset]`
    Constant {
        bank: u8,
        index: Option<Register>,
        offset: i32,
    },
    Address(Address<'a>),
    Name(&'a str),
}

/// `desc[descriptor][base.suffix + uniform + offset]`, of which any part may be missing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Address<'a> {
    pub descriptor: Option<Register>,
    pub base: Option<Register>,
    pub suffix: &'a str,
    pub uniform: Option<Register>,
    pub offset: i32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operand<'a> {
    pub source: Source<'a>,
    /// `-x`
    pub negated: bool,
    /// `|x|`
    pub absolute: bool,
    /// `~x` or `!x`
    pub inverted: bool,
    /// Which part is meant, such as `H0_H0` or `B1`. It may be empty.
    pub part: &'a str,
}

#[derive(Clone, Debug)]
pub struct Instruction<'a> {
    /// From the start of the kernel.
    pub offset: u32,
    pub text: &'a str,
    pub guard: Option<Operand<'a>>,
    /// The opcode and its modifiers, such as `ISETP.GE.AND`.
    pub mnemonic: &'a str,
    pub operands: Vec<Operand<'a>>,
}

/// The instructions of one kernel and its subroutines.
pub struct Listing<'a> {
    /// The first one's address, from which those in branches count too.
    pub base: i64,
    pub instructions: Vec<Instruction<'a>>,
}

impl Register {
    /// `RZ`, `URZ`, `PT` or `UPT`.
    const FIXED: u8 = 255;

    pub fn is_fixed(self) -> bool {
        self.index == Register::FIXED
    }

    pub fn is_predicate(self) -> bool {
        matches!(self.file, File::Predicate | File::UniformPredicate)
    }

    /// The register `count` places on, as in a pair or a vector.
    pub fn after(self, count: u8) -> Option<Register> {
        if self.is_fixed() {
            return Some(self);
        }
        let index = self.index.checked_add(count).filter(|&index| index != Register::FIXED)?;
        Some(Register { index, ..self })
    }

    fn parse(text: &str) -> Option<Register> {
        let (file, number) = match text.as_bytes() {
            [b'R', ..] => (File::General, &text[1..]),
            [b'P', ..] => (File::Predicate, &text[1..]),
            [b'U', b'R', ..] => (File::Uniform, &text[2..]),
            [b'U', b'P', ..] => (File::UniformPredicate, &text[2..]),
            _ => return None,
        };
        let fixed = Register { file, index: Register::FIXED };
        let (name, count) = if fixed.is_predicate() { ("T", 7) } else { ("Z", Register::FIXED) };
        if number == name {
            return Some(fixed);
        }
        let index = number.parse().ok().filter(|&index| index < count && !number.starts_with('+'))?;
        Some(Register { file, index })
    }
}

impl<'a> Operand<'a> {
    pub fn is_plain(&self) -> bool {
        !self.negated && !self.absolute && !self.inverted && self.part.is_empty()
    }

    pub fn plain(source: Source<'a>) -> Operand<'a> {
        Operand { source, negated: false, absolute: false, inverted: false, part: "" }
    }

    pub fn register(&self) -> Option<Register> {
        match self.source {
            Source::Register(register) => Some(register),
            _ => None,
        }
    }

    pub fn is_predicate(&self) -> bool {
        self.register().is_some_and(Register::is_predicate)
    }

    fn parse(text: &'a str) -> Operand<'a> {
        let number = integer(text).map(Source::Integer).or_else(|| float(text).map(Source::Float));
        number.map(Operand::plain).or_else(|| Operand::decorated(text)).unwrap_or(Operand::plain(Source::Name(text)))
    }

    fn decorated(mut text: &'a str) -> Option<Operand<'a>> {
        let mut strip = |prefix: &[char]| text.strip_prefix(prefix).map(|rest| text = rest).is_some();
        let (negated, inverted, absolute) = (strip(&['-']), strip(&['~', '!']), strip(&['|']));
        let end = text.rfind(']').map(|at| at + 1).or(text.find(['.', '|'])).unwrap_or(text.len());
        let (body, rest) = text.split_at(end);
        if rest.matches('|').count() != usize::from(absolute) {
            return None;
        }
        // `.reuse` is a hint to the register cache.
        let mut parts = rest.split(['.', '|']).filter(|part| !part.is_empty() && *part != "reuse");
        let part = parts.next().unwrap_or("");
        let source = Register::parse(body).map(Source::Register).or_else(|| bracketed(body))?;
        parts.next().is_none().then_some(Operand { source, negated, absolute, inverted, part })
    }
}

fn integer(text: &str) -> Option<i64> {
    let digits = text.strip_prefix('-').unwrap_or(text).strip_prefix("0x")?;
    let magnitude = u64::from_str_radix(digits, 16).ok()? as i64;
    Some(if text.starts_with('-') { magnitude.wrapping_neg() } else { magnitude })
}

fn float(text: &str) -> Option<f64> {
    let magnitude = match text.strip_prefix(['-', '+']).unwrap_or(text) {
        "INF" => f64::INFINITY,
        "QNAN" | "SNAN" => f64::NAN,
        digits if digits.starts_with(|first: char| first.is_ascii_digit()) => digits.parse().ok()?,
        _ => return None,
    };
    Some(magnitude.copysign(if text.starts_with('-') { -1.0 } else { 1.0 }))
}

/// `[...]`, `desc[...][...]` or `c[...][...]`.
fn bracketed(text: &str) -> Option<Source<'_>> {
    let (prefix, inside) = text.strip_suffix(']')?.rsplit_once('[')?;
    let address = address(inside)?;
    if prefix.is_empty() {
        return Some(Source::Address(address));
    }
    match prefix.trim_end().strip_suffix(']')?.split_once('[')? {
        ("desc", register) => {
            Some(Source::Address(Address { descriptor: Some(Register::parse(register)?), ..address }))
        }
        ("c", bank) if address.suffix.is_empty() && (address.base.is_none() || address.uniform.is_none()) => {
            let bank = integer(bank)?.try_into().ok()?;
            Some(Source::Constant { bank, index: address.base.or(address.uniform), offset: address.offset })
        }
        _ => None,
    }
}

fn address(text: &str) -> Option<Address<'_>> {
    let mut address = Address::default();
    let mut terms = text.split('+').peekable();
    if let Some(term) = terms.next_if(|term| term.starts_with('R')) {
        let (register, suffix) = term.split_once('.').unwrap_or((term, ""));
        (address.base, address.suffix) = (Some(Register::parse(register)?), suffix);
    }
    if let Some(term) = terms.next_if(|term| term.starts_with("UR")) {
        address.uniform = Some(Register::parse(term)?);
    }
    if let Some(term) = terms.next() {
        address.offset = integer(term)?.try_into().ok()?;
    }
    terms.next().is_none().then_some(address)
}

impl<'a> Instruction<'a> {
    pub fn opcode(&self) -> &'a str {
        self.mnemonic.split_once('.').map_or(self.mnemonic, |(opcode, _)| opcode)
    }

    pub fn modifiers(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.mnemonic.split('.').skip(1)
    }

    /// The opcode that does the same on general registers, if this one works on uniform ones. A warp has one copy of
    /// those, and only ever puts into it what all its lanes would, so the two mean the same.
    pub fn plain_opcode(&self) -> &'a str {
        match self.opcode() {
            "VOTEU" => "VOTE",
            "S2UR" => "S2R",
            "CS2UR" => "CS2R",
            "LDCU" => "LDC",
            "BRXU" => "BRX",
            "UP2UR" => "P2R",
            "UR2UP" => "R2P",
            other => other.strip_prefix('U').filter(|plain| !plain.starts_with("TMA")).unwrap_or(other),
        }
    }

    /// What is tested and accepted as one: the plain opcode, its modifiers but for cache hints, and the special
    /// register if it reads one.
    pub fn form(&self) -> String {
        let opcode = self.plain_opcode();
        let modifiers = self.modifiers().filter(|modifier| *modifier != "EF" && !CACHE_HINTS.contains(modifier));
        let form = modifiers.fold(opcode.to_owned(), |form, modifier| form + "." + modifier);
        match (opcode, self.operands.last().map(|operand| operand.source)) {
            ("S2R" | "CS2R", Some(Source::Name(name))) => format!("{form} {name}"),
            // Only CUDA 12's assembler gives this one a scope, and it serves only shared memory.
            ("ATOM", _) if form.contains(".CAST.") => form.trim_end_matches(".STRONG.SM").into(),
            _ => form,
        }
    }

    pub(crate) fn refuse(&self, reason: impl Into<String>) -> Refusal {
        let culprit = Culprit { form: self.form(), text: self.text.into(), offset: self.offset };
        Refusal { instruction: Some(culprit), ..Refusal::because(reason) }
    }

    fn parse(offset: u32, text: &'a str) -> Instruction<'a> {
        let first_word = |text: &'a str| text.trim_start().split_once([' ', '\t']).unwrap_or((text.trim_start(), ""));
        let (guard, rest) = match text.strip_prefix('@').map(first_word) {
            Some((guard, rest)) => (Some(Operand::parse(guard)), rest),
            None => (None, text),
        };
        let (mnemonic, rest) = first_word(rest);
        // These two have no comma between their register and their offset.
        let has_spaces = mnemonic.starts_with("RET") || mnemonic.starts_with("BRX");
        let operands = rest.split(|it| it == ',' || has_spaces && it == ' ').map(str::trim).filter(|it| !it.is_empty());
        Instruction { offset, text, guard, mnemonic, operands: operands.map(Operand::parse).collect() }
    }
}

impl<'a> Listing<'a> {
    /// Lines that do not start with an address are passed over.
    pub fn parse(text: &'a str) -> Result<Listing<'a>, Refusal> {
        let mut listing = Listing { base: 0, instructions: Vec::new() };
        for (number, line) in text.lines().enumerate() {
            let Some((address, rest)) = line.trim_start().strip_prefix("/*").and_then(|it| it.split_once("*/")) else {
                continue;
            };
            let wrong = |what| Refusal::because(format!("line {} of nvdisasm's listing {what}", number + 1));
            let address = i64::from(u32::from_str_radix(address, 16).map_err(|_| wrong("has no address"))?);
            let (text, _) = rest.split_once(';').ok_or_else(|| wrong("is cut short"))?;
            if listing.instructions.is_empty() {
                listing.base = address;
            }
            let offset = listing.instructions.len() as i64 * i64::from(INSTRUCTION_BYTES);
            if address != listing.base + offset {
                return Err(wrong("is out of order"));
            }
            listing.instructions.push(Instruction::parse(offset as u32, text.trim()));
        }
        Ok(listing)
    }

    /// The index of the instruction at this offset.
    pub(crate) fn index_at(&self, offset: i64) -> Option<usize> {
        let index = usize::try_from(offset / i64::from(INSTRUCTION_BYTES)).ok()?;
        (offset >= 0 && offset % i64::from(INSTRUCTION_BYTES) == 0 && index < self.instructions.len()).then_some(index)
    }
}
