//! The one error type.

use crate::Node;
use kernweld_device::FaultKind;
use kernweld_graph::EditError;
use kernweld_graph::validate::Invalid;
use std::fmt;

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call. It prints as a sentence of cause.
///
/// ```
/// # use kernweld::*;
/// # let device = Device::from_env()?;
/// let (long, short) = (device.zeroed::<u8>(4)?, device.zeroed::<u8>(3)?);
/// let error = Operation::copy(&short, &long).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::InvalidValue);
/// assert_eq!(error.to_string(), "a view of 4 elements cannot be copied to one of 3");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    cause: String,
    node: Option<Node>,
}

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is out of range, or belongs to another graph or device.
    InvalidValue,
    /// A copy's rows are closer together than they are long.
    InvalidPitch,
    /// The device cannot launch a grid or block of this size.
    InvalidShape,
    /// An event has no time: it was never recorded, or was made without timing.
    InvalidEvent,
    /// A setting has a value that does not exist, or does not suit the device.
    InvalidSetting,
    /// PTX is malformed, or uses something that the device lacks.
    InvalidCode,
    /// A module has no kernel or variable of this name.
    NotFound,
    /// The device that was asked for is missing.
    NoDevice,
    /// The device has too little memory.
    OutOfMemory,
    /// The work has not finished yet.
    NotReady,
    /// The call is well formed, but cannot be done.
    Unsupported,
    /// The stream is capturing when it should not be, or the reverse.
    IllegalState,
    /// A graph's edges form a cycle.
    Cycle,
    /// A graph would pass a limit of size or nesting.
    TooLarge,
    /// Work would use memory that has been freed.
    FreedMemory,
    /// Host memory is pinned already.
    AlreadyRegistered,
    /// Host memory was never registered.
    NotRegistered,
    /// A kernel touched memory that it may not.
    IllegalAddress,
    /// A kernel's assertion failed.
    Assertion,
    /// A kernel trapped, a host function panicked, or work failed in some other way while running.
    Fault,
    /// The driver reported an error.
    Driver,
    /// A file cannot be read or written, or is not what it should be.
    File,
    /// The call is not allowed during a capture.
    CaptureUnsupported,
    /// An earlier illegal call has spoilt the capture.
    CaptureInvalidated,
    /// The call would merge two captures.
    CaptureMerge,
    /// The capture began on another stream.
    CaptureUnmatched,
    /// A stream was forked from the capture and not joined back.
    CaptureUnjoined,
    /// Captured work would depend on work outside the capture.
    CaptureIsolation,
    /// The default stream would wait for a stream that is capturing.
    CaptureImplicit,
    /// The capture began on another thread.
    CaptureWrongThread,
    /// The event was last recorded in a capture, so there is nothing to wait for.
    CapturedEvent,
    /// An update's graph has other nodes or edges than the executable.
    TopologyChanged,
    /// An update would change a node's kind.
    KindChanged,
    /// An update would change a parameter that is fixed.
    ParametersChanged,
}

impl Error {
    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The node at fault, where a graph was refused because of one.
    pub fn node(&self) -> Option<Node> {
        self.0.node
    }

    pub(crate) fn at(mut self, node: Option<Node>) -> Error {
        self.0.node = node;
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.cause)
    }
}

impl std::error::Error for Error {}

/// Makes an error.
#[cold]
pub fn error(kind: ErrorKind, cause: impl Into<String>) -> Error {
    Error(Box::new(Details { kind, cause: cause.into(), node: None }))
}

/// Returns an error of a kind, with a formatted cause.
macro_rules! refuse {
    ($kind:ident, $($cause:tt)*) => {
        return Err($crate::error::error($crate::ErrorKind::$kind, format!($($cause)*)))
    };
}
pub(crate) use refuse;

/// Converts the errors of inner crates. `From` would put their types in the public API.
pub(crate) trait Lift {
    type Output;

    fn lift(self) -> Self::Output;
}

impl<T, E: Lift<Output = Error>> Lift for Result<T, E> {
    type Output = Result<T>;

    fn lift(self) -> Result<T> {
        self.map_err(E::lift)
    }
}

impl Lift for kernweld_device::Error {
    type Output = Error;

    fn lift(self) -> Error {
        let kind = match &self {
            Self::NoDevice(_) => ErrorKind::NoDevice,
            Self::OutOfMemory(_) => ErrorKind::OutOfMemory,
            Self::BadCode(_) => ErrorKind::InvalidCode,
            Self::Unsupported(_) => ErrorKind::Unsupported,
            Self::Driver(_) => ErrorKind::Driver,
            Self::Fault(fault) => match fault.kind {
                FaultKind::IllegalAddress => ErrorKind::IllegalAddress,
                FaultKind::Assert => ErrorKind::Assertion,
                FaultKind::Trap | FaultKind::Other => ErrorKind::Fault,
            },
        };
        error(kind, self.to_string())
    }
}

impl Lift for EditError {
    type Output = Error;

    fn lift(self) -> Error {
        let too_large = matches!(self, Self::TooLarge { .. } | Self::WornOut);
        error(if too_large { ErrorKind::TooLarge } else { ErrorKind::InvalidValue }, self.to_string())
    }
}

impl Lift for Invalid {
    type Output = Error;

    fn lift(self) -> Error {
        match self {
            Self::Value(cause) => error(ErrorKind::InvalidValue, cause),
            Self::Pitch(cause) => error(ErrorKind::InvalidPitch, cause),
            Self::Shape(cause) => error(ErrorKind::InvalidShape, cause),
        }
    }
}

impl Lift for kernweld_ptx::Error {
    type Output = Error;

    fn lift(self) -> Error {
        error(ErrorKind::InvalidCode, self.to_string())
    }
}
