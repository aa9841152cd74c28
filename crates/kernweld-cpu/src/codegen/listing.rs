//! For checked code: the instructions that are watched, and where in the source each came from.

use kernweld_check::{Access, Site};
use kernweld_ptx::{Body, Instruction, Item, Module, Statement};
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::sync::Arc;

pub struct Sites {
    /// By the address of the instruction.
    sources: FxHashMap<usize, (Arc<str>, u32)>,
    pub sites: RefCell<Vec<Site>>,
    pub has_narrow_accesses: Cell<bool>,
}

/// The numbers after a directive's name.
fn numbers(text: &str, directive: &str) -> Option<impl Iterator<Item = u32>> {
    let mut words = text.split_whitespace();
    (words.next()? == directive).then(|| words.map_while(|word| word.trim_end_matches(',').parse().ok()))
}

impl Sites {
    pub fn new<'a>(module: &Module, bodies: impl Iterator<Item = &'a Body>) -> Sites {
        let file = |item: &Item| {
            let Item::Directive(text) = item else { return None };
            // A folder may come before the name.
            let path: std::path::PathBuf = text.split('"').skip(1).step_by(2).collect();
            Some((numbers(text, ".file")?.next()?, Arc::from(path.to_string_lossy())))
        };
        let files: FxHashMap<u32, Arc<str>> = module.items.iter().filter_map(file).collect();
        let mut sources = FxHashMap::default();
        for body in bodies {
            let mut source = None;
            for statement in &body.statements {
                match statement {
                    // Line 0 is code that the compiler merged or made up. The line before is the best guess.
                    Statement::Directive(text) => {
                        if let Some(mut numbers) = numbers(text, ".loc")
                            && let (Some(file), Some(line @ 1..)) = (numbers.next(), numbers.next())
                        {
                            source = files.get(&file).map(|name| (name.clone(), line));
                        }
                    }
                    Statement::Instruction(instruction) => {
                        sources.extend(source.clone().map(|source| (std::ptr::from_ref(instruction).addr(), source)));
                    }
                    _ => {}
                }
            }
        }
        Sites { sources, sites: RefCell::default(), has_narrow_accesses: Cell::new(false) }
    }

    /// Adds an access or, with `None`, a barrier, and returns its number.
    pub fn add(&self, instruction: &Instruction, access: Option<Access>) -> u32 {
        let source = self.sources.get(&std::ptr::from_ref(instruction).addr()).cloned();
        let element_bytes = instruction.ty().map_or(1, |ty| ty.bytes());
        let mut sites = self.sites.borrow_mut();
        sites.push(Site { access, element_bytes, source, ptx_line: instruction.position.line });
        sites.len() as u32 - 1
    }
}
