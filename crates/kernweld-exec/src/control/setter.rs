//! Rewrites a kernel that sets conditional handles, so that it stores to their words.
//!
//! Only the function that the driver supplies is replaced. So it does not matter where a handle comes from.

use super::CONDITION_WORDS;
use kernweld_compiler::Kernel;
use kernweld_ptx::{Body, Item, Module, Operand, Symbol, Word};
use std::collections::BTreeSet;
use std::sync::Arc;

pub const SETTING_FUNCTION: &str = "cudaGraphSetConditional";
const WORDS_VARIABLE: &str = "kernweld_conditions";

pub struct Setter {
    /// Its kernel has the same name, and takes [`Setter::arguments`].
    pub module: Module,
    own_bytes: usize,
    /// The address of each variable that it names, or `None` for the words.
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
            own_bytes: kernweld_ir::ptx::variable_offset(&code.header, 0) as usize,
            variables: code.header.variables.iter().map(address).collect(),
        }))
    }

    /// Those of a launch, given the original's and the address of the graph's words.
    pub fn arguments(&self, original: &[u8], words: u64) -> Arc<[u8]> {
        let own = original.iter().copied().chain(std::iter::repeat(0)).take(self.own_bytes);
        own.chain(self.variables.iter().flat_map(|address| address.unwrap_or(words).to_le_bytes())).collect()
    }
}
