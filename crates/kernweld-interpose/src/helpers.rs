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
use kernweld_exec::{Engine, Extras, LoadedKernel, Made, SETTING_FUNCTION, Setter, Source, demangled};
use std::collections::BTreeMap;
use std::sync::Arc;

/// For each function of a graph with conditional nodes, by its handle, what it is made into if it sets a handle, and its
/// own code.
type Found = BTreeMap<usize, Option<(Setter, KernelRef)>>;

/// They are being made in the background.
pub struct Unready(Extras<Found>);

pub struct Helpers {
    pub test: KernelRef,
    pub transfer: KernelRef,
    /// Empty unless the graph has conditional nodes.
    pub setters: BTreeMap<usize, Option<LoadedSetter>>,
}

pub struct LoadedSetter {
    pub setter: Setter,
    /// What the graph's nodes launch in place of `original`.
    pub kernel: LoadedKernel,
    pub original: KernelRef,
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
        let (mut find, maker) = (by_module(), session.clone());
        let suspect = |function: Arc<Function>| {
            let image = function.image(&mut find);
            let kernel = image.clone().and_then(|image| Ok(session.kernels.get(session, &function, image)?.0));
            Suspect { function, image, kernel }
        };
        let suspects = Vec::from_iter(functions.into_values().map(suspect));
        Ok(Some(Unready(Extras::new(&session.engine, move || make(&maker, suspects)))))
    }

    /// Gives them once they are loaded, and is not called again.
    pub fn load(&mut self) -> Option<Result<Helpers>> {
        Some(self.0.load()?.map(|(kernels, setters)| {
            let mut kernels = kernels.into_iter();
            let mut next = || kernels.next().expect("they come as they were made");
            let (test, transfer) = (next().code, next().code);
            let mut loaded = |(setter, original): (Setter, KernelRef)| {
                let LoadedKernel { source, code } = next();
                let kernel = LoadedKernel { source: setter.lifted.clone().unwrap_or(source), code };
                LoadedSetter { setter, kernel, original }
            };
            let setters = setters.into_iter().map(|(handle, setter)| (handle, setter.map(&mut loaded)));
            Helpers { test, transfer, setters: setters.collect() }
        }))
    }
}

struct Suspect {
    function: Arc<Function>,
    image: std::result::Result<Arc<Image>, String>,
    /// As any graph has it.
    kernel: std::result::Result<LoadedKernel, String>,
}

/// What a kernel is made into if it sets a handle. An error says why that is not known, or cannot be done.
type Reading = std::result::Result<Option<Setter>, String>;

fn make(session: &Session, suspects: Vec<Suspect>) -> Result<Made<Found>> {
    let parse = |(name, text): (&str, &str)| (name.into(), kernweld_ptx::parse(text).expect("it is valid PTX"));
    let (mut modules, mut setters) =
        (Vec::from([(TEST_NAME, TEST_PTX), (TRANSFER_NAME, TRANSFER_PTX)].map(parse)), Found::new());
    let mut readings = Vec::from_iter(suspects.iter().map(|suspect| without_lifting(&session.gpu, suspect)));
    lift_the_rest(&session.engine, &suspects, &mut readings);
    for (Suspect { function, kernel, .. }, reading) in suspects.into_iter().zip(readings) {
        let setter = reading.and_then(|setter| setter.map(|setter| Ok((setter, kernel?.code))).transpose());
        let setter = setter.map_err(|why| left_alone(format!("{}: {why}", shortened(&demangled(&function.name)))))?;
        modules.extend(setter.as_ref().map(|(setter, _)| (function.name.as_str().into(), setter.module.clone())));
        setters.insert(function.handle.addr(), setter);
    }
    Ok((modules, setters))
}

/// PTX comes first, since it needs no check and sets the graph no limits.
fn without_lifting(gpu: &Gpu, Suspect { function, image, .. }: &Suspect) -> Reading {
    let image = match image {
        Ok(image) => image,
        Err(why) if library::sets_no_condition(why) => return Ok(None),
        Err(why) => return Err(format!("it may set a condition, and {why}")),
    };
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

/// Turns to the machine code of those that could not be read otherwise.
fn lift_the_rest(engine: &Engine, suspects: &[Suspect], readings: &mut [Reading]) {
    let unread = suspects.iter().zip(readings).filter_map(|(suspect, reading)| match &suspect.kernel {
        Ok(LoadedKernel { source: Source::Foreign(foreign), .. }) if reading.is_err() => Some((&**foreign, reading)),
        _ => None,
    });
    let (kernels, readings): (Vec<_>, Vec<_>) = unread.unzip();
    for (reading, lifted) in readings.into_iter().zip(Setter::of_machine_code(engine, &kernels)) {
        *reading =
            lifted.or_else(|why| std::mem::replace(reading, Ok(None)).map_err(|first| format!("{first}; and {why}")));
    }
}
