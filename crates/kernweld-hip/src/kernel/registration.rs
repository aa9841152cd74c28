//! The calls with which an object file, before `main`, hands over its device code and names what is in it.
//! They load nothing, and only a managed variable opens the device.

use super::{FUNCTIONS, Image, MANAGED, Source, Symbol, VARIABLES, forget};
use crate::abi::*;
use crate::call::call;
use crate::error::Failure;
use crate::handle::Table;
use kernweld::MemoryKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static HAS_NEWS: AtomicBool = AtomicBool::new(false);

static IMAGES: Table<Arc<Image>> = Table::new("registered device code", hipErrorInvalidImage);

/// What clang wraps an object's device code in.
#[repr(C)]
#[derive(Clone, Copy)]
struct Wrapper {
    magic: u32,
    version: u32,
    text: In<u8>,
}

const MAGIC: u32 = u32::from_be_bytes(*b"HIPF");

/// An inline or template symbol is registered by every object that has it, and the first will do. If this one cannot be
/// registered, using it is the error.
fn register<T>(table: &Table<Symbol<T>>, image: Handle, address: Address, name: In<u8>) {
    if let (None, Some(image), Ok(name)) = (table.find(address), IMAGES.find(image), name.text("name")) {
        table.put(address, Symbol::new(Arc::clone(&image), &device_name(&name)));
        HAS_NEWS.store(true, Relaxed);
    }
}

/// Clang gives what is private to a relocatable unit a suffix, which it spells differently in its two passes.
fn device_name(registered: &str) -> String {
    registered.replace(".static.", "__static__").replace(".intern.", "__intern__")
}

/// Whether anything has been registered or unloaded since this was last asked.
pub(super) fn take_news() -> bool {
    HAS_NEWS.swap(false, Relaxed)
}

/// Where the executable or library that holds `text` is mapped.
fn file_holding(text: &[u8]) -> Address {
    let mut found = std::mem::MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: the call only fills in the struct, which is valid as zeros too.
    unsafe {
        libc::dladdr(text.as_ptr().cast(), found.as_mut_ptr());
        found.assume_init().dli_fbase as Address
    }
}

/// A relocatable unit joins the others of its file, unless a constructor has made them load already.
fn add_unit(text: In<u8>) -> Handle {
    let bytes = text.bytes(kernweld_toolchain::RELOCATABLE.len(), "image").unwrap_or_default();
    let linked_in = (bytes == kernweld_toolchain::RELOCATABLE.as_bytes()).then(|| file_holding(bytes));
    let is_open = |image: &Image| image.module.get().is_none() && image.source.lock().linked_in == linked_in;
    let joined = linked_in.and_then(|_| IMAGES.all().into_iter().find(|(_, image)| is_open(image)));
    let Some((handle, image)) = joined else {
        return IMAGES.add(Arc::new(Image::unloaded(Source { units: vec![text], linked_in, managed: Vec::new() })));
    };
    image.source.lock().units.push(text);
    handle
}

/// Puts each image back as it was before it was loaded.
pub(super) fn reload() {
    HAS_NEWS.store(true, Relaxed);
    for (handle, old) in IMAGES.take_if(|_| true) {
        let (image, (functions, variables)) = (Arc::new(Image::unloaded(old.source.lock().clone())), forget(&old));
        functions.iter().for_each(|(address, old)| FUNCTIONS.put(*address, Symbol::new(image.clone(), &old.name)));
        variables.iter().for_each(|(address, old)| VARIABLES.put(*address, Symbol::new(image.clone(), &old.name)));
        IMAGES.put(handle, image);
    }
}

#[unsafe(no_mangle)]
extern "C" fn __hipRegisterFatBinary(wrapper: In<Wrapper>) -> Handle {
    let wrapper = wrapper.read("wrapper").ok().filter(|wrapper| (wrapper.magic, wrapper.version) == (MAGIC, 1));
    wrapper.map_or(0, |wrapper| add_unit(wrapper.text))
}

/// Clang passes more arguments, which say nothing.
#[unsafe(no_mangle)]
extern "C" fn __hipRegisterFunction(image: Handle, address: Address, name: In<u8>) -> i32 {
    register(&FUNCTIONS, image, address, name);
    0
}

/// Clang passes more arguments, which the PTX says too.
#[unsafe(no_mangle)]
extern "C" fn __hipRegisterVar(image: Handle, address: Address, name: In<u8>) {
    register(&VARIABLES, image, address, name);
}

/// Host code reaches the variable through `pointer`. It lasts as long as the process.
#[unsafe(no_mangle)]
extern "C" fn __hipRegisterManagedVar(image: Handle, pointer: Out<Address>, initial: In<u8>, name: In<u8>, bytes: u64) {
    call(|device| {
        let place = || {
            // Every object that has an inline variable registers it, with the same pointer.
            if pointer.read("pointer")? == 0 {
                let address = device.allocate_bytes(bytes.max(1), MemoryKind::Managed)?;
                // SAFETY: the host can write managed memory, and nothing else has this yet.
                unsafe { Out::<u8>::cast(address) }.offer_all(initial.bytes(bytes as usize, "value")?.iter().copied());
                MANAGED.put(address, address..address + bytes);
                pointer.offer(address);
            }
            let variable = (device_name(&name.text("name")?), pointer.read("pointer")?);
            IMAGES.get(image)?.source.lock().managed.push(variable);
            Ok(())
        };
        place().map_err(|failure| Failure { loud: true, ..failure })
    });
}

#[unsafe(no_mangle)]
extern "C" fn __hipUnregisterFatBinary(image: Handle) {
    if let Ok(image) = IMAGES.take(image) {
        // This is called at exit, when unloading would wait for pending work or call a driver that has shut down.
        std::mem::forget((forget(&image), image));
    }
}
