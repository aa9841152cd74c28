//! What can be passed to a kernel, a copy or a fill.

use crate::operation::{Held, Name, Place, Use};
use crate::{Buffer, Device, Pod, View};
use std::any::TypeId;
use std::fmt;
use std::marker::PhantomData;

/// A value as an operation holds it.
#[derive(Clone)]
pub(crate) struct Encoded {
    pub bytes: Vec<u8>,
    pub held: Option<Held>,
    /// A view's device.
    pub device: Option<Device>,
    pub name: Option<Name>,
}

impl Encoded {
    pub fn at(self, place: Place) -> Use {
        Use { place, held: self.held, name: self.name }
    }
}

/// Other crates can name nothing in here, so they cannot implement the traits that use it.
pub(super) mod sealed {
    pub struct Sealed(pub(crate) super::Encoded);

    /// What a value looks like to a kernel.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub enum Class {
        Pointer,
        Integer,
        Float,
        Other,
    }

    pub trait Value: 'static {
        fn class_and_size() -> (Class, usize);
    }
}
use sealed::{Class, Sealed};

/// The type of a kernel's parameter: [`View<T>`] for a pointer to `T`, or any [`Pod`] type, passed by value.
pub trait Value: sealed::Value {}

impl<T: Pod> Value for T {}
impl<T: Pod> Value for View<T> {}

impl<T: Pod> sealed::Value for T {
    fn class_and_size() -> (Class, usize) {
        macro_rules! is_one_of {
            ($($type:ty),*) => { [$(TypeId::of::<$type>()),*].contains(&TypeId::of::<T>()) };
        }
        let class = match (is_one_of!(f32, f64), is_one_of!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize)) {
            (true, _) => Class::Float,
            (_, true) => Class::Integer,
            _ => Class::Other,
        };
        (class, size_of::<T>())
    }
}

impl<T: Pod> sealed::Value for View<T> {
    fn class_and_size() -> (Class, usize) {
        (Class::Pointer, 8)
    }
}

/// Something that can be passed where a `V` is wanted: a `V` itself, a [`&Parameter<V>`](Parameter), or for a view a
/// reference to a [`View`] or a [`Buffer`].
#[diagnostic::on_unimplemented(message = "`{Self}` cannot be passed where a `{V}` is wanted")]
pub trait Argument<V: Value> {
    #[doc(hidden)]
    fn encode(self) -> Sealed;
}

impl<T: Pod> Argument<T> for T {
    fn encode(self) -> Sealed {
        Sealed(Encoded { bytes: bytemuck::bytes_of(&self).into(), held: None, device: None, name: None })
    }
}

impl<T: Pod> Argument<View<T>> for &View<T> {
    fn encode(self) -> Sealed {
        let held = Some(Held { _memory: self.memory.clone(), bytes: self.bytes() });
        Sealed(Encoded {
            bytes: self.address().to_ne_bytes().into(),
            held,
            device: Some(self.device().clone()),
            name: None,
        })
    }
}

impl<T: Pod> Argument<View<T>> for View<T> {
    fn encode(self) -> Sealed {
        Argument::<View<T>>::encode(&self)
    }
}

impl<T: Pod> Argument<View<T>> for &Buffer<T> {
    fn encode(self) -> Sealed {
        Argument::<View<T>>::encode(&self.0)
    }
}

impl<V: Value> Argument<V> for &Parameter<V> {
    fn encode(self) -> Sealed {
        Sealed(self.first.clone())
    }
}

/// A named scalar or view that [`Executable::bind`](crate::Executable::bind) can change in all the nodes that use it.
/// Parameters of one name and type are the same parameter.
///
/// ```
/// # use kernweld::*;
/// # fn main() -> Result<()> {
/// # let device = Device::from_env()?;
/// # let stream = device.stream()?;
/// let (first, second) = (device.zeroed::<u32>(2)?, device.zeroed::<u32>(2)?);
/// let target: Parameter<View<u32>> = Parameter::new("target", &first);
/// let value: Parameter<u32> = Parameter::new("value", 1);
/// let executable = Sequence::new().fill(&target, &value).build()?.instantiate(&device)?;
/// executable.launch(&stream)?;
///
/// executable.bind(&target, &second)?;
/// executable.bind(&value, 2)?;
/// executable.launch(&stream)?;
/// assert_eq!([first.to_vec()?, second.to_vec()?], [[1, 1], [2, 2]]);
/// # Ok(()) }
/// ```
pub struct Parameter<V> {
    pub(crate) name: Name,
    first: Encoded,
    value: PhantomData<fn() -> V>,
}

impl<V: Value> Parameter<V> {
    /// A parameter that stands for `first` until it is bound to something else.
    pub fn new(name: &str, first: impl Argument<V>) -> Parameter<V> {
        let name = Name(name.into(), TypeId::of::<V>());
        Parameter { first: Encoded { name: Some(name.clone()), ..first.encode().0 }, name, value: PhantomData }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name.0
    }
}

impl<V> Clone for Parameter<V> {
    fn clone(&self) -> Parameter<V> {
        Parameter { name: self.name.clone(), first: self.first.clone(), value: PhantomData }
    }
}

impl<V> fmt::Debug for Parameter<V> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Parameter").field(&self.name.0).finish()
    }
}
