//! What a unit's device code defines and needs.

use kernweld_ptx::{Linkage, Module, Space};

/// The first line of PTX that the runtime is to link with the rest of its program's.
pub const RELOCATABLE: &str = "// Relocatable\n";

/// The functions that devices provide.
const SYSTEM_CALLS: [&str; 4] = ["vprintf", "malloc", "free", "__assertfail"];

fn symbols(module: &Module) -> impl Iterator<Item = (&str, Linkage)> {
    let functions = module.functions().filter(|function| !function.is_kernel);
    let functions = functions.filter(|function| function.body.is_some() || function.linkage == Linkage::Extern);
    let variables = module.variables().filter(|variable| variable.space != Space::Shared);
    let all = functions.map(|it| (it.name.as_str(), it.linkage)).chain(variables.map(|it| (&*it.name, it.linkage)));
    all.filter(|(name, _)| !SYSTEM_CALLS.contains(name))
}

/// Something that the module needs and that no device has.
pub(crate) fn undefined(module: &Module) -> Option<&str> {
    symbols(module).find(|(_, linkage)| *linkage == Linkage::Extern).map(|(name, _)| name)
}

/// Assembly that gives each device symbol a twin in the host's object. The host's linker then reports what is missing or
/// defined twice, and takes from an archive the members that only device code needs.
pub(crate) fn twins(module: &Module) -> String {
    let twin = |(name, linkage): (&str, Linkage)| match linkage {
        Linkage::Internal => String::new(),
        Linkage::Extern => format!(".quad __device__.{name};"),
        Linkage::Visible => format!(".globl __device__.{name}; .hidden __device__.{name}; __device__.{name}:;"),
        Linkage::Weak | Linkage::Common => {
            format!(".weak __device__.{name}; .hidden __device__.{name}; __device__.{name}:;")
        }
    };
    symbols(module).map(twin).collect()
}
