//! Typed device memory.

use crate::error::refuse;
use crate::memory::AllocationKind;
use crate::operation::IN_HOST_FUNCTION;
use crate::stream::run_now;
use crate::{Device, Operation, Pod, Result};
use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Deref, RangeBounds};
use std::sync::Arc;

/// An allocation that buffers, views and operations share. It is freed once they are gone and its work is done.
pub(crate) struct Memory {
    pub device: Device,
    pub address: u64,
    /// Another library's object, if that owns the allocation.
    pub foreign: Option<Box<dyn Any + Send + Sync>>,
}

impl Drop for Memory {
    fn drop(&mut self) {
        let owner = self.device.0.memory.remove(self.address, |_| true);
        self.device.0.lanes.keep_until_all_done(Arc::new((owner, self.foreign.take())));
    }
}

/// An array in device memory. It dereferences to a [`View`] of all of it.
///
/// Operations, graphs and executables keep alive the buffers that they use, so dropping one is always safe.
///
/// ```
/// # use kernweld::*;
/// # fn main() -> Result<()> {
/// # let device = Device::from_env()?;
/// let buffer = device.buffer(&[1, 2, 3, 4])?;
/// buffer.slice(2..).write(&[30, 40])?;
/// assert_eq!(buffer.to_vec()?, [1, 2, 30, 40]);
/// # Ok(()) }
/// ```
pub struct Buffer<T>(pub(crate) View<T>);

/// Consecutive elements of a [`Buffer`], which it keeps alive. Cloning it copies no elements.
///
/// The host reaches the elements only by copying them, and such a copy first waits for all work on the device.
pub struct View<T> {
    pub(crate) memory: Arc<Memory>,
    address: u64,
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl Device {
    /// A buffer that holds a copy of `values`.
    pub fn buffer<T: Pod>(&self, values: &[T]) -> Result<Buffer<T>> {
        self.holding(values, AllocationKind::Device)
    }

    /// Like [`buffer`](Device::buffer), in pinned host memory. Kernels reach it too, and a graph's copies to and from
    /// it need no staging, so it suits what the host gives to or takes from each launch.
    ///
    /// ```
    /// # use kernweld::*;
    /// # let device = Device::from_env()?;
    /// let (results, staged) = (device.buffer(&[1, 2])?, device.pinned_buffer(&[0, 0])?);
    /// device.stream()?.submit(&Operation::copy(&staged, &results)?)?;
    /// assert_eq!(staged.to_vec()?, [1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn pinned_buffer<T: Pod>(&self, values: &[T]) -> Result<Buffer<T>> {
        self.holding(values, AllocationKind::Pinned)
    }

    fn holding<T: Pod>(&self, values: &[T], kind: AllocationKind) -> Result<Buffer<T>> {
        let buffer = self.uninitialised(values.len(), kind)?;
        // SAFETY: `values` is as long as the buffer.
        unsafe { buffer.transfer(buffer.address, values.as_ptr() as u64)? };
        Ok(buffer)
    }

    /// A buffer of `len` elements whose bytes are all zero.
    pub fn zeroed<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let buffer = self.uninitialised(len, AllocationKind::Device)?;
        run_now(&self.transfer_stream()?, &Operation::fill(&buffer, T::zeroed())?)?;
        Ok(buffer)
    }

    fn uninitialised<T: Pod>(&self, len: usize, kind: AllocationKind) -> Result<Buffer<T>> {
        forbid_in_host_function()?;
        let bytes = (len as u64).saturating_mul(size_of::<T>() as u64);
        let address = self.allocate(bytes.max(1), kind)?;
        Ok(Buffer::over(Memory { device: self.clone(), address, foreign: None }, len))
    }
}

fn forbid_in_host_function() -> Result<()> {
    if IN_HOST_FUNCTION.get() {
        refuse!(Unsupported, "a host function cannot use a buffer, since its graph is running: see Sequence::inspect");
    }
    Ok(())
}

impl<T> Buffer<T> {
    /// `memory` holds `len` elements.
    pub(crate) fn over(memory: Memory, len: usize) -> Buffer<T> {
        Buffer(View { address: memory.address, memory: Arc::new(memory), len, element: PhantomData })
    }
}

impl<T> Deref for Buffer<T> {
    type Target = View<T>;

    fn deref(&self) -> &View<T> {
        &self.0
    }
}

impl<T: Pod> View<T> {
    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The device that it lies on.
    pub fn device(&self) -> &Device {
        &self.memory.device
    }

    /// The address of its first element, for [raw operations](Operation#raw-operations).
    pub fn address(&self) -> u64 {
        self.address
    }

    /// A view of some of its elements.
    ///
    /// # Panics
    /// If the range runs backwards or past the end, as for a slice.
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> View<T> {
        let start = match range.start_bound() {
            Bound::Included(&start) => Some(start),
            Bound::Excluded(start) => start.checked_add(1),
            Bound::Unbounded => Some(0),
        };
        let end = match range.end_bound() {
            Bound::Included(end) => end.checked_add(1),
            Bound::Excluded(&end) => Some(end),
            Bound::Unbounded => Some(self.len),
        };
        let Some((start, end)) = start.zip(end).filter(|&(start, end)| start <= end && end <= self.len) else {
            panic!("{:?} is not a range of a view of {} elements", (range.start_bound(), range.end_bound()), self.len)
        };
        View { address: self.address + (start * size_of::<T>()) as u64, len: end - start, ..self.clone() }
    }

    /// Waits for all work on the device, and copies the elements out. A fault in that work is returned instead.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.wait_for_device()?;
        let mut values = vec![T::zeroed(); self.len];
        // SAFETY: `values` is as long as the view, and any bytes are a `T`.
        unsafe { self.transfer(values.as_mut_ptr() as u64, self.address)? };
        Ok(values)
    }

    /// Waits for all work on the device, and replaces the elements with as many `values`.
    pub fn write(&self, values: &[T]) -> Result<()> {
        if values.len() != self.len {
            refuse!(InvalidValue, "a view of {} elements cannot be given {} values", self.len, values.len());
        }
        self.wait_for_device()?;
        // SAFETY: `values` is as long as the view.
        unsafe { self.transfer(self.address, values.as_ptr() as u64) }
    }

    pub(crate) fn bytes(&self) -> u64 {
        (self.len * size_of::<T>()) as u64
    }

    pub(crate) fn wait_for_device(&self) -> Result<()> {
        forbid_in_host_function()?;
        self.device().0.captures.forbid_unsafe("copying a buffer to or from the host")?;
        self.device().0.lanes.synchronize_all()
    }

    /// # Safety
    /// One side is the view, and the other is host memory of its size, valid until this returns.
    unsafe fn transfer(&self, to: u64, from: u64) -> Result<()> {
        if self.bytes() == 0 {
            return Ok(());
        }
        // SAFETY: the copy runs once, before this returns.
        run_now(&self.device().transfer_stream()?, &unsafe {
            Operation::raw_copy(self.device(), to, from, self.bytes())
        }?)
    }
}

impl<T> Clone for View<T> {
    fn clone(&self) -> View<T> {
        View { memory: self.memory.clone(), ..*self }
    }
}

impl<T> fmt::Debug for View<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "[{}; {}] at {:#x}", std::any::type_name::<T>(), self.len, self.address)
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}
