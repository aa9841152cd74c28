//! User objects: things of the program's that live as long as it, or any graph, executable or launch, holds them.
//!
//! As in HIP, giving up more references than are held succeeds, and changes nothing.

use super::get;
use crate::abi::*;
use crate::call::call;
use crate::error::{Result, check_flags, invalid, require};
use crate::handle::{Table, fresh, missing};
use kernweld::internal::{self, Kept};
use parking_lot::Mutex;
use std::sync::{Arc, Weak};

static OBJECTS: Table<Weak<Object>> = Table::new("a user object", hipErrorInvalidValue);

struct Object {
    handle: hipUserObject_t,
    destroy: extern "C" fn(Address),
    data: Address,
    /// The program's own references. While it has any, the object keeps itself alive.
    held: Mutex<Option<References>>,
}

struct References {
    object: Arc<Object>,
    count: u64,
}

impl Drop for Object {
    fn drop(&mut self) {
        let _ = OBJECTS.take(self.handle);
        (self.destroy)(self.data);
    }
}

impl Object {
    fn retain(self: &Arc<Self>, count: u64) {
        self.held.lock().get_or_insert_with(|| References { object: self.clone(), count: 0 }).count += count;
    }

    /// `choose` says how many references are left, given how many there are.
    fn release(&self, choose: impl FnOnce(u64) -> u64) {
        self.held.lock().take_if(|held| {
            held.count = choose(held.count);
            held.count == 0
        });
    }
}

fn left_after(held: u64, released: u64) -> u64 {
    held.checked_sub(released).unwrap_or_else(|| {
        tracing::warn!("{released} references to a user object cannot be released, as only {held} are held");
        held
    })
}

fn checked(count: u32) -> Result<u64> {
    require!((1..=i32::MAX as u32).contains(&count), "a count of references is from 1 to INT_MAX, not {count}");
    Ok(count.into())
}

fn object(handle: hipUserObject_t) -> Result<Arc<Object>> {
    OBJECTS.get(handle)?.upgrade().ok_or_else(|| missing(hipErrorInvalidValue, "a user object", handle))
}

/// Changes how many references a graph has to an object. Its clones and executables keep what they had.
fn recount(graph: hipGraph_t, object: &Arc<Object>, choose: impl FnOnce(u64) -> u64) -> Result {
    let graph = get(graph)?;
    let count =
        |kept: &Kept| Some(kept.downcast_ref::<References>().filter(|kept| Arc::ptr_eq(&kept.object, object))?.count);
    let count = choose(internal::release(&graph, |kept| count(kept).is_some())?.iter().filter_map(count).sum());
    if count > 0 {
        internal::keep(&graph, &(Arc::new(References { object: object.clone(), count }) as Kept))?;
    }
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn hipUserObjectCreate(
    made: Out<hipUserObject_t>,
    data: Address,
    destroy: hipHostFn_t,
    count: u32,
    flags: u32,
) -> hipError_t {
    call(|_| {
        require!(flags == hipUserObjectNoDestructorSync, "`flags` must be hipUserObjectNoDestructorSync");
        let (destroy, count) = (destroy.ok_or_else(|| invalid!("`destroy` is null"))?, checked(count)?);
        made.give("object", || {
            let object = Arc::new(Object { handle: fresh(), destroy, data, held: Mutex::new(None) });
            object.retain(count);
            OBJECTS.put(object.handle, Arc::downgrade(&object));
            Ok(object.handle)
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipUserObjectRetain(handle: hipUserObject_t, count: u32) -> hipError_t {
    call(|_| checked(count).and_then(|count| object(handle).map(|object| object.retain(count))))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipUserObjectRelease(handle: hipUserObject_t, count: u32) -> hipError_t {
    call(|_| {
        checked(count).and_then(|count| object(handle).map(|object| object.release(|held| left_after(held, count))))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphRetainUserObject(
    graph: hipGraph_t,
    handle: hipUserObject_t,
    count: u32,
    flags: u32,
) -> hipError_t {
    call(|_| {
        check_flags(flags, hipGraphUserObjectMove)?;
        let (object, count) = (object(handle)?, checked(count)?);
        recount(graph, &object, |held| held + count)?;
        if flags == hipGraphUserObjectMove {
            object.release(|held| held.saturating_sub(count));
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphReleaseUserObject(graph: hipGraph_t, handle: hipUserObject_t, count: u32) -> hipError_t {
    call(|_| checked(count).and_then(|count| recount(graph, &object(handle)?, |held| left_after(held, count))))
}
