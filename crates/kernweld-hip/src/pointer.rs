//! The pointers that a C caller passes. Nothing here makes a non-null one except from a live Rust value, so holding one
//! stands for the caller's promise: it is null, or valid for what the header says that the call does with it.

use crate::error::{Result, invalid};
use std::ffi::CStr;

/// An address that this crate only passes on, such as that of device memory.
pub type Address = u64;

/// `const T *`.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct In<T>(*const T);

/// `T *`.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Out<T>(*mut T);

// SAFETY: these are plain addresses, and C does not tie them to a thread.
unsafe impl<T> Send for In<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for In<T> {}
// SAFETY: as above.
unsafe impl<T> Send for Out<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Out<T> {}

impl<T: Copy> In<T> {
    pub(crate) const NULL: Self = In(std::ptr::null());

    /// A pointer to hand to C. The caller documents how long `values` lives.
    pub(crate) fn lend(values: &[T]) -> Self {
        In(values.as_ptr())
    }

    /// # Safety
    /// `address` is a `void *` from C that the header says points to a `T`.
    pub(crate) unsafe fn cast(address: Address) -> Self {
        In(address as *const T)
    }

    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// `name` is the parameter's, for the error.
    pub(crate) fn read(self, name: &str) -> Result<T> {
        self.at(0, name)
    }

    pub(crate) fn at(self, index: usize, name: &str) -> Result<T> {
        if self.is_null() {
            return Err(invalid!("`{name}` is null"));
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }

    /// Converts `count` values in turn. It stops at the first bad one, so a count that is far too large fails early.
    pub(crate) fn map<U, C: FromIterator<U>>(self, count: u64, name: &str, each: impl Fn(T) -> Result<U>) -> Result<C> {
        (0..count as usize).map(|index| each(self.at(index, name)?)).collect()
    }
}

impl In<u8> {
    pub(crate) fn lend_text(text: &CStr) -> Self {
        In::lend(text.to_bytes_with_nul())
    }

    pub(crate) fn c_text<'call>(self, name: &str) -> Result<&'call CStr> {
        self.read(name)?;
        // SAFETY: the caller's promise, for a string.
        Ok(unsafe { CStr::from_ptr(self.0.cast()) })
    }

    pub(crate) fn text<'call>(self, name: &str) -> Result<std::borrow::Cow<'call, str>> {
        Ok(self.c_text(name)?.to_string_lossy())
    }

    pub(crate) fn path<'call>(self, name: &str) -> Result<&'call std::path::Path> {
        use std::os::unix::ffi::OsStrExt;
        Ok(std::ffi::OsStr::from_bytes(self.c_text(name)?.to_bytes()).as_ref())
    }

    pub(crate) fn bytes<'call>(self, count: usize, name: &str) -> Result<&'call [u8]> {
        if self.is_null() {
            return Err(invalid!("`{name}` is null"));
        }
        // SAFETY: the caller's promise, for `count` bytes.
        Ok(unsafe { std::slice::from_raw_parts(self.0, count) })
    }
}

impl<T: Copy> Out<T> {
    pub(crate) const NULL: Self = Out(std::ptr::null_mut());

    /// As [`In::lend`], for a field that C declares without `const`.
    pub(crate) fn lend(values: &[T]) -> Self {
        Out(values.as_ptr().cast_mut())
    }

    /// # Safety
    /// As for [`In::cast`].
    pub(crate) unsafe fn cast(address: Address) -> Self {
        Out(address as *mut T)
    }

    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn address(self) -> usize {
        self.0.expose_provenance()
    }

    pub(crate) fn as_in(self) -> In<T> {
        In(self.0)
    }

    pub(crate) fn read(self, name: &str) -> Result<T> {
        self.as_in().read(name)
    }

    /// Refuses a null pointer before `make` runs, so that a refused call has made nothing.
    pub(crate) fn give(self, name: &str, make: impl FnOnce() -> Result<T>) -> Result {
        if self.is_null() {
            return Err(invalid!("`{name}` is null"));
        }
        self.offer(make()?);
        Ok(())
    }

    pub(crate) fn set(self, name: &str, value: T) -> Result {
        self.give(name, || Ok(value))
    }

    /// Writes a result that the caller may decline with a null pointer.
    pub(crate) fn offer(self, value: T) {
        self.offer_all([value]);
    }

    pub(crate) fn offer_all(self, values: impl IntoIterator<Item = T>) {
        for (index, value) in values.into_iter().enumerate().take_while(|_| !self.is_null()) {
            // SAFETY: the caller's promise.
            unsafe { self.0.add(index).write_unaligned(value) }
        }
    }
}

impl Out<u8> {
    /// Writes as much of `text` as fits, and a closing zero.
    pub(crate) fn offer_text(self, text: &str, capacity: usize) {
        if let Some(room) = capacity.checked_sub(1) {
            self.offer_all(text.bytes().take(room).chain([0]));
        }
    }
}
