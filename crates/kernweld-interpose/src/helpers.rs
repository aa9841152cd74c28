//! The kernels of our own that a graph needs if it has conditional nodes or allocates.

use crate::function::{Function, ptx_variables};
use crate::image::Image;
use crate::program::{Description, What, by_module};
use crate::report::shortened;
use crate::session::Session;
use crate::{left_alone, library};
use kernweld_compiler::Kernel;
use kernweld_cuda::foreign::{Gpu, TEST_NAME, TEST_PTX, TRANSFER_NAME, TRANSFER_PTX};
use kernweld_device::{KernelRef, Result};
use kernweld_exec::{Extras, LoadedKernel, Made, SETTING_FUNCTION, Setter, demangled};
use std::collections::BTreeMap;
use std::sync::Arc;

/// For each function of a graph with conditional nodes, by its handle, what it is made into if it sets a handle.
type Setters = BTreeMap<usize, Option<Setter>>;

/// They are being made in the background.
pub struct Unready(Extras<Setters>);

pub struct Helpers {
    pub test: KernelRef,
    pub transfer: KernelRef,
    /// Empty unless the graph has conditional nodes.
    pub setters: BTreeMap<usize, Option<(Setter, LoadedKernel)>>,
}

impl Unready {
    /// `None` if the graph needs none. The session's context is current.
    pub fn new(session: &Session, description: &Description) -> Result<Option<Unready>> {
        let has = |is: fn(&What) -> bool| description.nodes.iter().any(|node| is(&node.what));
        let branches = has(|what| matches!(what, What::Control(_)));
        if !branches && !has(|what| matches!(what, What::Allocate(_))) {
            return Ok(None);
        }
        let functions = description.nodes.iter().filter_map(|node| node.function.as_ref()).filter(|_| branches);
        let functions = BTreeMap::from_iter(functions.map(|function| (function.handle.addr(), function.clone())));
        let (mut find, gpu) = (by_module(), session.gpu.clone());
        let suspects = Vec::from_iter(functions.into_values().map(|function| (function.image(&mut find), function)));
        Ok(Some(Unready(Extras::new(&session.engine, move || make(&gpu, suspects)))))
    }

    /// Gives them once they are loaded, and is not called again.
    pub fn load(&mut self) -> Option<Result<Helpers>> {
        Some(self.0.load()?.map(|(kernels, setters)| {
            let mut kernels = kernels.into_iter();
            let mut next = || kernels.next().expect("they come as they were made");
            let (test, transfer) = (next().code, next().code);
            let setters = setters.into_iter().map(|(handle, setter)| (handle, setter.map(|setter| (setter, next()))));
            Helpers { test, transfer, setters: setters.collect() }
        }))
    }
}

type Suspect = (std::result::Result<Arc<Image>, String>, Arc<Function>);

fn make(gpu: &Gpu, suspects: Vec<Suspect>) -> Result<Made<Setters>> {
    let parse = |(name, text): (&str, &str)| (name.into(), kernweld_ptx::parse(text).expect("it is valid PTX"));
    let (mut modules, mut setters) =
        (Vec::from([(TEST_NAME, TEST_PTX), (TRANSFER_NAME, TRANSFER_PTX)].map(parse)), Setters::new());
    for (image, function) in suspects {
        let setter = match image {
            Ok(image) => setter_of(gpu, &image, &function),
            Err(why) if library::sets_no_condition(&why) => Ok(None),
            Err(why) => Err(format!("it may set a condition, and {why}")),
        };
        let setter = setter.map_err(|why| left_alone(format!("{}: {why}", shortened(&demangled(&function.name)))))?;
        modules.extend(setter.as_ref().map(|setter| (function.name.as_str().into(), setter.module.clone())));
        setters.insert(function.handle.addr(), setter);
    }
    Ok((modules, setters))
}

fn setter_of(gpu: &Gpu, image: &Image, function: &Function) -> std::result::Result<Option<Setter>, String> {
    let names_it = |bytes: &[u8]| bytes.windows(SETTING_FUNCTION.len()).any(|name| name == SETTING_FUNCTION.as_bytes());
    if image.cubin(&function.name, function.binary, function.sm).is_ok_and(|cubin| !names_it(&cubin.bytes)) {
        return Ok(None);
    }
    let module = function.ptx(image).map_err(|why| format!("it may set a condition, and {why}"))?;
    let (is_unloaded, _entered) = (image.is_unloaded.read(), gpu.enter().map_err(|why| why.to_string())?);
    if *is_unloaded {
        return Err("its module has been unloaded".into());
    }
    // SAFETY: the module cannot be unloaded meanwhile.
    let variables = unsafe { ptx_variables(function.module, &module) };
    drop(is_unloaded);
    Setter::of(&Kernel::new(module, function.name.as_str().into(), Arc::new(variables)))
}
