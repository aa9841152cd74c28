//! Device code, and how it becomes a module.

use super::load;
use crate::abi::*;
use crate::error::{Failure, Result, failure};
use kernweld::{Device, Module};
use parking_lot::Mutex;
use std::sync::OnceLock;

/// A program's own code is loaded only when something in it is first used.
#[derive(Default)]
pub(super) struct Image {
    pub source: Mutex<Source>,
    pub module: OnceLock<Result<Module>>,
}

/// Empty for a module that the program loaded itself.
#[derive(Clone, Default)]
pub(super) struct Source {
    /// The PTX of one object, or of all those in one executable or library that were compiled to be linked.
    pub units: Vec<In<u8>>,
    /// For the latter, where that file is mapped.
    pub linked_in: Option<Address>,
    /// The name of each `__managed__` variable, and where it lies.
    pub managed: Vec<(String, Address)>,
}

impl Image {
    pub fn unloaded(source: Source) -> Image {
        Image { source: source.into(), module: OnceLock::new() }
    }

    pub fn module(&self, device: &Device) -> Result<&Module> {
        self.module.get_or_init(|| self.source.lock().load(device)).as_ref().map_err(Failure::clone)
    }
}

impl Source {
    fn load(&self, device: &Device) -> Result<Module> {
        if let ([only], []) = (&self.units[..], &self.managed[..]) {
            return load(device, &only.text("image")?);
        }
        let parse = |unit: &In<u8>| {
            kernweld_ptx::parse(&unit.text("image")?).map_err(|error| failure!(hipErrorInvalidImage, "{error}"))
        };
        let linked = kernweld_ptx::link(self.units.iter().map(parse).collect::<Result<_>>()?);
        let mut module = linked.map_err(|name| failure!(hipErrorInvalidImage, "device code defines {name} twice"))?;
        self.managed.iter().for_each(|(name, address)| module.place_variable(name, *address));
        load(device, &module.to_string())
    }
}
