//! Modules that a program loads while it runs.

use super::{FUNCTIONS, Image, Symbol, forget, load};
use crate::abi::*;
use crate::call::call;
use crate::error::{Result, failure};
use crate::handle::Table;
use kernweld::Device;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub(super) static MODULES: Table<Loaded> = Table::new("a module", hipErrorInvalidHandle);

pub(super) struct Loaded {
    pub image: Arc<Image>,
    /// A kernel has the same handle each time that it is asked for.
    functions: Mutex<FxHashMap<String, hipFunction_t>>,
}

fn create(device: &Device, code: &[u8]) -> Result<hipModule_t> {
    // Code saved from hipRTC ends with a zero.
    let text = std::str::from_utf8(code.strip_suffix(&[0]).unwrap_or(code)).ok();
    let text = text.filter(|text| !text.starts_with("\x7fELF") && !text.starts_with("__CLANG_OFFLOAD_BUNDLE__"));
    let text = text
        .ok_or_else(|| failure!(hipErrorInvalidImage, "the module is not PTX: build it with `kernweld cc --genco`"))?;
    let image = Arc::new(Image { source: Mutex::default(), module: Ok(load(device, text)?).into() });
    Ok(MODULES.add(Loaded { image, functions: Mutex::default() }))
}

fn create_from(device: &Device, module: Out<hipModule_t>, image: Address) -> Result {
    // SAFETY: an image is PTX, and so a C string.
    module.give("module", || create(device, unsafe { In::<u8>::cast(image) }.c_text("image")?.to_bytes()))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipModuleLoad(module: Out<hipModule_t>, path: In<u8>) -> hipError_t {
    call(|device| {
        let path = path.path("path")?;
        let unreadable = |error| failure!(hipErrorFileNotFound, "cannot read {path:?}: {error}");
        module.give("module", || create(device, &std::fs::read(path).map_err(unreadable)?))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipModuleLoadData(module: Out<hipModule_t>, image: Address) -> hipError_t {
    call(|device| create_from(device, module, image))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipModuleLoadDataEx(
    module: Out<hipModule_t>,
    image: Address,
    _count: u32,
    _options: Out<hipJitOption>,
    _values: Out<Address>,
) -> hipError_t {
    call(|device| create_from(device, module, image))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipModuleUnload(module: hipModule_t) -> hipError_t {
    call(|_| MODULES.take(module).map(|module| drop(forget(&module.image))))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipModuleGetFunction(function: Out<hipFunction_t>, module: hipModule_t, name: In<u8>) -> hipError_t {
    call(|device| {
        let (module, name) = (MODULES.get(module)?, name.text("name")?);
        module.image.module(device)?.kernel(&name)?;
        let new = |name: &String| FUNCTIONS.add(Symbol::new(module.image.clone(), name));
        function.give("function", || Ok(*module.functions.lock().entry(name.into()).or_insert_with_key(new)))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipModuleGetGlobal(
    address: Out<Address>,
    bytes: Out<u64>,
    module: hipModule_t,
    name: In<u8>,
) -> hipError_t {
    call(|device| {
        let range = MODULES.get(module)?.image.module(device)?.variable(&name.text("name")?)?;
        address.offer(range.start);
        bytes.offer(range.end - range.start);
        Ok(())
    })
}
