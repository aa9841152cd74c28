//! Rewrites a kernel that sets conditional handles, so that it stores to their words.
//!
//! Only the function that the driver supplies is replaced, in PTX or by the lifter. So it does not matter where a handle comes from.

use super::{CONDITION_WORDS, SETTING_FUNCTION};
use crate::{Engine, Foreign, Source};
use kernweld_compiler::Kernel;
use kernweld_ptx::{Body, Item, Module, Operand, Symbol, Word};
use std::collections::BTreeSet;
use std::sync::Arc;

const WORDS_VARIABLE: &str = "kernweld_conditions";

pub struct Setter {
    /// Its kernel has the same name, and takes [`Setter::arguments`].
    pub module: Module,
    /// Set if it is made from machine code. The module may then run only once this is proven.
    pub lifted: Option<Source>,
    own_bytes: usize,
    /// The addresses that follow the original's arguments: that of each variable that it names, and `None` for the words.
    variables: Vec<Option<u64>>,
}

fn storing_function() -> Vec<Item> {
    let last = CONDITION_WORDS - 1;
    let text = format!(
        ".version 6.3
        .target sm_50
        .address_size 64
        .global .align 4 .u32 {WORDS_VARIABLE}[{CONDITION_WORDS}];
        .func {SETTING_FUNCTION}(.param .b64 handle, .param .b32 value)
        {{
            .reg .b64 %index, %word;
            .reg .b32 %value;
            ld.param.u64 %index, [handle];
            ld.param.u32 %value, [value];
            and.b64 %index, %index, {last};
            mov.u64 %word, {WORDS_VARIABLE};
            mad.lo.u64 %word, %index, 4, %word;
            st.global.u32 [%word], %value;
            ret;
        }}"
    );
    kernweld_ptx::parse(&text).expect("it is valid PTX").items
}

/// Whether a kernel may call the driver's function, directly or not.
fn may_set(module: &Module, kernel: &Word) -> bool {
    let (mut seen, mut unread) = (BTreeSet::from([kernel]), vec![kernel]);
    while let Some(name) = unread.pop() {
        for instruction in module.function(name).iter().flat_map(|it| &it.body).flat_map(Body::instructions) {
            let mut has_callee = false;
            instruction.visit_operands(&mut |operand: &Operand| {
                if let Some(Symbol::Global(named)) = operand.symbol()
                    && declares(module, named)
                {
                    has_callee = true;
                    unread.extend(seen.insert(named).then_some(named));
                }
            });
            if instruction.opcode == "call" && !has_callee {
                return true;
            }
        }
    }
    seen.iter().any(|name| *name == SETTING_FUNCTION)
}

fn declares(module: &Module, function: &str) -> bool {
    module.functions().any(|it| it.name == function)
}

impl Setter {
    /// `None` if it sets no handle. The kernel is made from PTX, and an error is a clause that starts with "it".
    pub fn of(kernel: &Kernel) -> Result<Option<Setter>, String> {
        let module = kernel.module().filter(|module| declares(module, SETTING_FUNCTION));
        let Some(module) = module.filter(|module| may_set(module, &kernel.name)) else { return Ok(None) };
        let is_other = |item: &&Item| !matches!(item, Item::Function(function) if function.name == SETTING_FUNCTION);
        let items = storing_function().into_iter().chain(module.items.iter().filter(is_other).cloned()).collect();
        let patched = Module { items, target: module.target.clone(), ..**module };

        let mut addresses = (*kernel.variables).clone();
        addresses.insert(WORDS_VARIABLE.into(), 0);
        let patched = Kernel::new(Arc::new(patched), kernel.name.clone(), Arc::new(addresses));
        let code = patched.exact_ir().map_err(|why| format!("it sets a condition, and {why}"))?;
        let address = |(name, _): &(Word, u64)| kernel.variables.get(name).copied();
        Ok(Some(Setter {
            module: kernweld_ir::ptx::export(code),
            lifted: None,
            own_bytes: kernweld_ir::ptx::variable_offset(&code.header, 0) as usize,
            variables: code.header.variables.iter().map(address).collect(),
        }))
    }

    /// Like [`Setter::of`], for each of some kernels' machine code. It may take seconds.
    pub fn of_machine_code(engine: &Engine, kernels: &[&Foreign]) -> Vec<Result<Option<Setter>, String>> {
        let made = |foreign: Arc<Foreign>| {
            let lifted = foreign.lift(engine).expect("a setter is made of its lifted code");
            Setter {
                module: kernweld_ir::ptx::export(lifted.kernel.lifted_code().expect("it is lifted")),
                own_bytes: lifted.words_at.expect("a setter takes the words") as usize,
                variables: std::iter::once(None).chain(lifted.variables.iter().map(|it| Some(it.start))).collect(),
                lifted: Some(Source::Foreign(foreign.clone())),
            }
        };
        Foreign::as_setters(engine, kernels).into_iter().map(|setter| Ok(setter?.map(made))).collect()
    }

    /// Those of a launch, given the original's and the address of the graph's words.
    pub fn arguments(&self, original: &[u8], words: u64) -> Arc<[u8]> {
        let own = original.iter().copied().chain(std::iter::repeat(0)).take(self.own_bytes);
        own.chain(self.variables.iter().flat_map(|address| address.unwrap_or(words).to_le_bytes())).collect()
    }
}
