//! Using cudarc's streams and buffers. Both libraries work in the GPU's primary context, so nothing is copied.

use crate::error::{Lift, error, refuse};
use crate::memory::{Allocation, AllocationKind, Owner};
use crate::typed::Memory;
use crate::{Buffer, Device, DeviceKind, ErrorKind, Pod, Result, Stream, StreamOptions};
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtrMut};
use std::sync::Arc;

impl Device {
    /// A stream that queues its work on cudarc's, in order with what cudarc queues there.
    ///
    /// Only [`Stream::synchronize`] and [`Stream::completion`] wait for cudarc's part, and a capture does not see it.
    ///
    /// ```no_run
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let device = kernweld::Device::from_env()?;
    /// let theirs = cudarc::driver::CudaContext::new(0)?.new_stream()?;
    /// let buffer = device.buffer_from_cudarc(theirs.alloc_zeros::<f32>(4)?)?;
    /// device.stream_from_cudarc(&theirs)?.submit(&kernweld::Operation::fill(&buffer, 1.0)?)?;
    /// assert_eq!(theirs.clone_dtoh(&buffer.into_cudarc()?)?, [1.0; 4]);
    /// # Ok(()) }
    /// ```
    pub fn stream_from_cudarc(&self, stream: &Arc<CudaStream>) -> Result<Stream> {
        self.check_context(stream.context())?;
        // SAFETY: the handle is of our context, and lives as long as the queue holds `stream`.
        let queue = unsafe { self.0.backend.adopt_queue(stream.cu_stream() as u64, stream.clone()) }.lift()?;
        self.stream_on(queue, StreamOptions { blocking: false, priority: 0 })
    }

    /// Takes over cudarc's buffer, once the work that cudarc has queued on it is done.
    pub fn buffer_from_cudarc<T: Pod>(&self, mut slice: CudaSlice<T>) -> Result<Buffer<T>> {
        self.check_context(slice.context())?;
        if slice.num_bytes() == 0 {
            refuse!(InvalidValue, "an empty buffer of cudarc's has no memory to take over");
        }
        // Asking for the pointer makes the stream wait for the slice's uses on other streams.
        let stream = slice.stream().clone();
        let address = slice.device_ptr_mut(&stream).0;
        stream.synchronize().map_err(|cause| error(ErrorKind::Driver, cause.to_string()))?;
        let (range, len) = (address..address + slice.num_bytes() as u64, slice.len());
        self.0.memory.insert(Allocation { range, kind: AllocationKind::Device }, Owner::Outside);
        Ok(Buffer::over(Memory { device: self.clone(), address, foreign: Some(Box::new(slice)) }, len))
    }

    fn check_context(&self, context: &CudaContext) -> Result<()> {
        if !(self.info().kind == DeviceKind::Cuda && context.ordinal() == self.0.settings.gpu && context.is_primary()) {
            refuse!(InvalidValue, "cudarc's objects must be of this device's GPU, and of its primary context");
        }
        // From now on the program may wait for our work through cudarc, which we would not see.
        self.0.lanes.holder.stop();
        self.0.lanes.release("using cudarc");
        Ok(())
    }
}

impl<T: Pod> Buffer<T> {
    /// Waits for all work on the device, and gives back what [`Device::buffer_from_cudarc`] took. The views, operations,
    /// graphs and executables that use the buffer must have been dropped.
    pub fn into_cudarc(self) -> Result<CudaSlice<T>> {
        self.wait_for_device()?;
        let Some(mut memory) = Arc::into_inner(self.0.memory) else {
            refuse!(IllegalState, "a view, operation, graph or executable still uses the buffer");
        };
        let Some(slice) = memory.foreign.take().and_then(|owner| owner.downcast().ok()) else {
            refuse!(InvalidValue, "the buffer did not come from cudarc");
        };
        Ok(*slice)
    }
}
