//! The safe ways to make an operation. Each keeps alive the buffers that it is given.

use super::Encoded;
use crate::error::refuse;
use crate::operation::{Action, Place, fill_surface};
use crate::{Argument, Arguments, Device, Function, Graph, LaunchShape, Operation, Pod, Result, Signature, View};
use kernweld_device::Condition;
use kernweld_graph::validate::Surface;

/// The device, address and size of an encoded view.
pub(super) fn span(view: &Encoded) -> (&Device, u64, u64) {
    let (device, held) = view.device.as_ref().zip(view.held.as_ref()).expect("it is a view");
    (device, bytemuck::pod_read_unaligned(&view.bytes), held.bytes)
}

impl Operation {
    /// Launches a kernel. See [`Sequence`](crate::Sequence) for an example.
    pub fn kernel<S: Signature>(
        function: &Function<S>,
        shape: LaunchShape,
        arguments: impl Arguments<S>,
    ) -> Result<Operation> {
        let (kernel, arguments) = (function.kernel(), arguments.encode_all());
        let mut devices = arguments.iter().filter_map(|argument| argument.0.device.as_ref());
        devices.try_for_each(|device| kernel.device().owns(device.0.id, "a buffer"))?;
        let bytes: Vec<_> = arguments.iter().map(|argument| &argument.0.bytes[..]).collect();
        // SAFETY: the operation keeps its buffers alive, whoever loaded the kernel promised that it stays within them,
        // and the host holds no reference into them.
        let operation = unsafe { Operation::raw_kernel(kernel, shape, &bytes) }?;
        let places = kernel.entry().parameters.iter().map(|place| Place::Argument(place.start));
        Ok(operation.using(arguments.into_iter().zip(places).map(|(argument, place)| argument.0.at(place))))
    }

    /// Copies one view to another of the same length, which it does not overlap. Empty views give an
    /// [empty](Operation::empty) operation.
    pub fn copy<T: Pod>(to: impl Argument<View<T>>, from: impl Argument<View<T>>) -> Result<Operation> {
        let (to, from) = (to.encode().0, from.encode().0);
        let ((device, target, bytes), (other, source, source_bytes)) = (span(&to), span(&from));
        device.owns(other.0.id, "the source")?;
        if bytes != source_bytes {
            let [to, from] = [bytes, source_bytes].map(|bytes| bytes / size_of::<T>() as u64);
            refuse!(InvalidValue, "a view of {from} elements cannot be copied to one of {to}");
        }
        if bytes == 0 {
            return Ok(Operation::empty());
        }
        // SAFETY: the operation keeps both buffers alive, and the host holds no reference into them.
        let operation = unsafe { Operation::raw_copy(device, target, source, bytes) }?;
        if let Action::Copy { transfer, .. } = operation.action() {
            Operation::check_apart(transfer)?;
        }
        Ok(operation.using([to.at(Place::Destination), from.at(Place::Source)]))
    }

    /// Sets every element of a view to `value`. An empty view gives an [empty](Operation::empty) operation.
    ///
    /// Devices fill with 1, 2 or 4 bytes, so a larger value must repeat at that distance, as zero does.
    pub fn fill<T: Pod>(to: impl Argument<View<T>>, value: impl Argument<T>) -> Result<Operation> {
        let (to, value) = (to.encode().0, value.encode().0);
        let (device, address, bytes) = span(&to);
        if bytes == 0 {
            return Ok(Operation::empty());
        }
        let (pattern, size) = Operation::pattern_of(&value.bytes)?;
        let row = Surface { address, pitch: bytes, rows: 1, origin: [0; 3] };
        // SAFETY: the operation keeps the buffer alive, and the host holds no reference into it.
        let operation = unsafe { fill_surface(device, row, [bytes / u64::from(size), 1, 1], pattern, size) }?;
        Ok(operation.using([to.at(Place::Destination), value.at(Place::Pattern)]))
    }

    /// Runs `body`, as it is now, if the one element of `condition` is not zero when the node is reached.
    ///
    /// The device decides, with no trip to the host. So a body may hold kernels, copies, fills, children, and if and
    /// while nodes 16 deep, but no host functions, events or copies of ordinary host memory.
    ///
    /// ```
    /// # use kernweld::*;
    /// # let device = Device::from_env()?;
    /// let (wanted, value) = (device.buffer(&[0])?, device.buffer(&[1.0f32])?);
    /// let clear = Operation::run_if(&wanted, &Sequence::new().fill(&value, 0.0).build()?)?;
    /// Sequence::new().then(&clear).build()?.instantiate(&device)?.launch(&device.stream()?)?;
    /// assert_eq!(value.to_vec()?, [1.0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn run_if(condition: impl Argument<View<u32>>, body: &Graph) -> Result<Operation> {
        Operation::decided_by(condition.encode().0, false, body)
    }

    /// Runs `body` for as long as the one element of `condition` is not zero, which is tested before each run. The body
    /// is restricted as for [`run_if`](Operation::run_if).
    pub fn run_while(condition: impl Argument<View<u32>>, body: &Graph) -> Result<Operation> {
        Operation::decided_by(condition.encode().0, true, body)
    }

    fn decided_by(condition: Encoded, repeats: bool, body: &Graph) -> Result<Operation> {
        let (device, address, bytes) = span(&condition);
        if bytes != 4 {
            refuse!(InvalidValue, "a condition is a view of one element, not of {}", bytes / 4);
        }
        Ok(Operation::conditional(device, Condition { address, repeats }, body)?
            .using([condition.at(Place::Condition)]))
    }
}
