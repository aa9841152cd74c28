//! Kernels and variables, by the addresses and handles that a program knows them by.

mod attributes;
mod chevrons;
mod image;
mod launch;
mod module;
mod own;
mod registration;

pub(crate) use {attributes::*, chevrons::*, launch::*, module::*, own::*};

use crate::abi::*;
use crate::call::call;
use crate::error::{Failure, Result};
use crate::handle::Table;
use image::{Image, Source};
use kernweld::{Device, DeviceKind, Kernel, Module, internal};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// The host's address of a `__global__` function serves as its `hipFunction_t` too.
static FUNCTIONS: Table<Symbol<Kernel>> = Table::new("a kernel", hipErrorInvalidDeviceFunction);
static VARIABLES: Table<Symbol<Range<u64>>> = Table::new("a device variable", hipErrorInvalidSymbol);
/// Host and device know a `__managed__` variable by the same address.
static MANAGED: Table<Range<u64>> = Table::new("a managed variable", hipErrorInvalidSymbol);
/// Each prepared kernel's key in `FUNCTIONS`, by its id.
static HANDLES: Table<hipFunction_t> = Table::new("a kernel", hipErrorInvalidDeviceFunction);

/// A name in an image, and what it turned out to be.
struct Symbol<T> {
    image: Arc<Image>,
    name: Box<str>,
    found: OnceLock<Result<T>>,
}

fn load(device: &Device, text: &str) -> Result<Module> {
    // SAFETY: a program trusts the code that it loads.
    Ok(unsafe { device.load_ptx(text) }?)
}

impl<T> Symbol<T> {
    fn new(image: Arc<Image>, name: &str) -> Symbol<T> {
        Symbol { image, name: name.into(), found: OnceLock::new() }
    }

    fn resolve(&self, device: &Device, find: impl FnOnce(&Module, &str) -> kernweld::Result<T>) -> Result<&T> {
        let found = self.found.get_or_init(|| Ok(find(self.image.module(device)?, &self.name)?));
        // A launch with <<<>>> returns nothing, and no code could say which instruction the device lacks.
        found.as_ref().map_err(|failure| Failure { loud: true, ..failure.clone() })
    }
}

pub(crate) fn with_kernel<T>(
    device: &Device,
    function: hipFunction_t,
    work: impl FnOnce(&Kernel) -> Result<T>,
) -> Result<T> {
    let prepare = |module: &Module, name: &str| {
        module.kernel(name).inspect(|kernel| HANDLES.put(internal::kernel_id(kernel), function))
    };
    work(FUNCTIONS.get(function)?.resolve(device, prepare)?)
}

/// `None` unless the kernel has been used.
#[inline]
fn peek_at_kernel<T>(function: hipFunction_t, visit: impl FnOnce(&Kernel) -> T) -> Option<T> {
    FUNCTIONS.peek(function, |symbol| Some(visit(symbol.found.get()?.as_ref().ok()?)))?
}

/// A GPU loads a kernel only when it is idle. So before a wait that a later kernel may end, it is given all there are.
pub(crate) fn load_registered(device: &Device) {
    if device.info().kind == DeviceKind::Cuda && registration::take_news() {
        // One that fails says so when it is used.
        FUNCTIONS.all().into_iter().for_each(|(function, _)| _ = with_kernel(device, function, |_| Ok(())));
    }
}

/// Null once its module has been unloaded.
pub(crate) fn handle_of(kernel: &Kernel) -> hipFunction_t {
    HANDLES.find(internal::kernel_id(kernel)).map_or(0, |handle| *handle)
}

pub(crate) fn variable(device: &Device, symbol: Address) -> Result<Range<u64>> {
    if let Some(range) = MANAGED.find(symbol) {
        return Ok(Range::clone(&range));
    }
    let found = VARIABLES.get(symbol)?.resolve(device, Module::variable).cloned();
    found.map_err(|failure| failure.recoded(hipErrorNotFound, hipErrorInvalidSymbol))
}

pub(crate) fn is_variable(address: Address) -> bool {
    VARIABLES.find(address).is_some()
}

type Symbols<T> = Vec<(Handle, Arc<Symbol<T>>)>;

/// Takes out the kernels and variables of an image.
fn forget(image: &Arc<Image>) -> (Symbols<Kernel>, Symbols<Range<u64>>) {
    let functions = FUNCTIONS.take_if(|symbol| Arc::ptr_eq(&symbol.image, image));
    for kernel in functions.iter().filter_map(|(_, symbol)| symbol.found.get()?.as_ref().ok()) {
        let _ = HANDLES.take(internal::kernel_id(kernel));
    }
    (functions, VARIABLES.take_if(|symbol| Arc::ptr_eq(&symbol.image, image)))
}

/// The part of resetting the device that concerns code. Variables get their initial values again.
pub(crate) fn unload_all() {
    MODULES.take_if(|_| true).iter().for_each(|(_, module)| drop(forget(&module.image)));
    registration::reload();
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetSymbolAddress(address: Out<Address>, symbol: Address) -> hipError_t {
    call(|device| address.give("address", || Ok(variable(device, symbol)?.start)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetSymbolSize(bytes: Out<u64>, symbol: Address) -> hipError_t {
    call(|device| bytes.give("size", || variable(device, symbol).map(|range| range.end - range.start)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetFuncBySymbol(function: Out<hipFunction_t>, kernel: Address) -> hipError_t {
    call(|device| function.give("function", || with_kernel(device, kernel, |_| Ok(kernel))))
}
