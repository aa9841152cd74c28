//! Joins separately compiled modules into one, and places a module's variables outside it.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ast::*;

/// One module with all the definitions of `units`. Of several weak ones the first stands, unless there is a strong one.
/// A name that no unit defines stays external. The error is a name that has two strong definitions.
pub fn link(units: Vec<Module>) -> Result<Module, Word> {
    let version = units.iter().map(|unit| unit.version).max().unwrap_or((6, 3));
    let target = units.iter().max_by_key(|unit| unit.architecture()).map(|unit| unit.target.clone());
    let (mut files, mut symbols) = (Vec::new(), Symbols::default());
    for (index, mut unit) in units.into_iter().enumerate() {
        unit.make_private_names_unique(index);
        unit.shift_file_numbers(files.len());
        for item in unit.items {
            match item {
                Item::Directive(ref text) if text.starts_with(".file") => files.push(item),
                // Debugging sections describe one unit's layout.
                Item::Directive(_) => {}
                _ => symbols.add(item)?,
            }
        }
    }
    let items = symbols.declared_before_use().into_iter().chain(files).collect();
    Ok(Module { version, target: target.unwrap_or_else(|| vec!["sm_70".into()]), address_size: 64, items })
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Strength {
    Declared,
    Weak,
    Strong,
}

/// The alignment decides among declarations of dynamic shared memory.
fn rank(item: &Item) -> (Strength, u32) {
    let (linkage, alignment) = match item {
        Item::Function(function) if function.body.is_some() => (function.linkage, 0),
        Item::Variable(variable) => (variable.linkage, variable.alignment()),
        _ => (Linkage::Extern, 0),
    };
    match linkage {
        Linkage::Extern => (Strength::Declared, alignment),
        Linkage::Weak | Linkage::Common => (Strength::Weak, 0),
        Linkage::Visible | Linkage::Internal => (Strength::Strong, 0),
    }
}

/// The strongest item of each name, in the order that the names first came.
#[derive(Default)]
struct Symbols {
    items: Vec<Item>,
    places: FxHashMap<Word, usize>,
}

impl Symbols {
    fn add(&mut self, item: Item) -> Result<(), Word> {
        let (Item::Function(Function { name, .. }) | Item::Variable(Variable { name, .. })) = &item else {
            return Ok(());
        };
        let place = *self.places.entry(name.clone()).or_insert(self.items.len());
        match self.items.get(place).map(rank) {
            None => self.items.push(item),
            Some((Strength::Strong, _)) if rank(&item).0 == Strength::Strong => return Err(name.clone()),
            Some(old) if rank(&item) > old => self.items[place] = item,
            Some(_) => {}
        }
        Ok(())
    }

    /// Prototypes, then each variable after those that its initialiser names, then bodies.
    fn declared_before_use(&self) -> Vec<Item> {
        let prototype = |item: &Item| match item {
            Item::Function(function) if !function.is_kernel => {
                Some(Item::Function(Function { body: None, ..function.clone() }))
            }
            _ => None,
        };
        let mut ordered: Vec<_> = self.items.iter().filter_map(prototype).collect();
        let mut seen = FxHashSet::default();
        let mut pending: Vec<_> = (0..self.items.len()).rev().map(|place| (place, false)).collect();
        while let Some((place, is_ready)) = pending.pop() {
            let Item::Variable(variable) = &self.items[place] else { continue };
            if is_ready {
                ordered.push(self.items[place].clone());
            } else if seen.insert(place) {
                pending.push((place, true));
                pending.extend(variable.initial.iter().flatten().filter_map(|element| match element {
                    Initial::Address { name, .. } => Some((*self.places.get(name)?, false)),
                    _ => None,
                }));
            }
        }
        let has_body = |item: &&Item| matches!(item, Item::Function(function) if function.body.is_some());
        ordered.extend(self.items.iter().filter(has_body).cloned());
        ordered
    }
}

impl Module {
    /// The number in its `.target`, such as 70.
    pub fn architecture(&self) -> Option<u32> {
        self.target.first()?.strip_prefix("sm_")?.trim_end_matches(char::is_alphabetic).parse().ok()
    }

    /// Removes a `.global` variable, and has all that named it use `address` instead.
    pub fn place_variable(&mut self, name: &str, address: u64) {
        self.items.retain(|item| !matches!(item, Item::Variable(variable) if variable.name == name));
        for item in &mut self.items {
            match item {
                Item::Function(Function { body: Some(body), .. }) => body.use_address(name, address),
                Item::Variable(Variable { initial: Some(elements), .. }) => {
                    elements.iter_mut().for_each(|element| element.use_address(name, address))
                }
                _ => {}
            }
        }
    }

    fn make_private_names_unique(&mut self, unit: usize) {
        let functions = self.functions().filter(|function| !function.is_kernel);
        let named = functions.map(|it| (&it.name, it.linkage)).chain(self.variables().map(|it| (&it.name, it.linkage)));
        let private: FxHashSet<Word> =
            named.filter(|(_, linkage)| *linkage == Linkage::Internal).map(|(name, _)| name.clone()).collect();
        let rename = |name: &mut Word| {
            if private.contains(name) {
                *name = format!("{name}$unit{unit}").into();
            }
        };
        for item in &mut self.items {
            match item {
                Item::Function(function) => {
                    rename(&mut function.name);
                    function.body.iter_mut().for_each(|body| {
                        body.edit_operands(&mut |operand| global_name(operand).into_iter().for_each(rename))
                    });
                }
                Item::Variable(variable) => {
                    rename(&mut variable.name);
                    for element in variable.initial.iter_mut().flatten() {
                        if let Initial::Address { name, .. } = element {
                            rename(name);
                        }
                    }
                }
                Item::Directive(_) => {}
            }
        }
    }

    fn shift_file_numbers(&mut self, by: usize) {
        let shift = |text: &mut String| {
            let mut words = text.splitn(3, char::is_whitespace);
            if let (Some(name @ (".file" | ".loc")), Some(Ok(number)), Some(rest)) =
                (words.next(), words.next().map(str::parse::<usize>), words.next())
            {
                *text = format!("{name} {} {rest}", number + by);
            }
        };
        for item in &mut self.items {
            match item {
                Item::Directive(text) => shift(text),
                Item::Function(Function { body: Some(body), .. }) => {
                    for statement in &mut body.statements {
                        if let Statement::Directive(text) = statement {
                            shift(text);
                        }
                    }
                }
                _ => {}
            }
        }
    }
}

fn global_name(operand: &mut Operand) -> Option<&mut Word> {
    match operand {
        Operand::Symbol(Symbol::Global(name), _) | Operand::Address(Base::Symbol(Symbol::Global(name)), _) => {
            Some(name)
        }
        _ => None,
    }
}

impl Body {
    /// No operand that nests in another names a module's symbol.
    fn edit_operands(&mut self, edit: &mut impl FnMut(&mut Operand)) {
        for statement in &mut self.statements {
            if let Statement::Instruction(instruction) = statement {
                instruction.operands.iter_mut().for_each(&mut *edit);
            }
        }
    }

    /// An address in brackets has only 32 bits, so each goes through a register that is set on entry.
    fn use_address(&mut self, name: &str, address: u64) {
        let (first, mut moves) = (self.registers.len(), Vec::new());
        self.edit_operands(&mut |operand| {
            if global_name(operand).is_none_or(|named| named != name) {
                return;
            }
            let register = Reg((first + moves.len()) as u32);
            let offset;
            (*operand, offset) = match *operand {
                Operand::Address(_, offset) => (Operand::Address(Base::Reg(register), 0), offset),
                Operand::Symbol(_, offset) => (Operand::Reg(register), offset),
                _ => unreachable!("it names a symbol"),
            };
            let operands = vec![Operand::Reg(register), Operand::Int(address as i64 + offset)];
            moves.push(Statement::Instruction(Instruction::new("mov.b64", operands)));
        });
        self.registers.resize(first + moves.len(), Type::B64);
        self.statements.splice(..0, moves);
    }
}

impl Initial {
    fn use_address(&mut self, variable: &str, address: u64) {
        if let Initial::Address { name, offset, byte, .. } = self
            && name == variable
        {
            let whole = address as i64 + *offset;
            *self = Initial::Int(byte.map_or(whole, |byte| whole >> (8 * byte) & 0xff));
        }
    }
}
