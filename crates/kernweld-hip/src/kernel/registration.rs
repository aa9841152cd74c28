//! The calls with which an object file, before `main`, hands over its device code and names what is in it.
//! They open no device and load nothing.

use super::{FUNCTIONS, Image, Symbol, VARIABLES, forget};
use crate::abi::*;
use crate::handle::Table;
use std::sync::Arc;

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
        table.put(address, Symbol::new(Arc::clone(&image), &name));
    }
}

/// Puts each image back as it was before it was loaded.
pub(super) fn reload() {
    for (handle, old) in IMAGES.take_if(|_| true) {
        let (image, (functions, variables)) = (Arc::new(Image::unloaded(old.text)), forget(&old));
        functions.iter().for_each(|(address, old)| FUNCTIONS.put(*address, Symbol::new(image.clone(), &old.name)));
        variables.iter().for_each(|(address, old)| VARIABLES.put(*address, Symbol::new(image.clone(), &old.name)));
        IMAGES.put(handle, image);
    }
}

#[unsafe(no_mangle)]
extern "C" fn __hipRegisterFatBinary(wrapper: In<Wrapper>) -> Handle {
    let wrapper = wrapper.read("wrapper").ok().filter(|wrapper| (wrapper.magic, wrapper.version) == (MAGIC, 1));
    wrapper.map_or(0, |wrapper| IMAGES.add(Arc::new(Image::unloaded(wrapper.text))))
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

#[unsafe(no_mangle)]
extern "C" fn __hipUnregisterFatBinary(image: Handle) {
    if let Ok(image) = IMAGES.take(image) {
        // This is called at exit, when unloading would wait for pending work or call a driver that has shut down.
        std::mem::forget((forget(&image), image));
    }
}
