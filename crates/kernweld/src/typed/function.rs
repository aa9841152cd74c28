//! Kernels with Rust signatures.

use super::argument::sealed::{self, Class, Sealed};
use crate::error::refuse;
use crate::{Argument, Kernel, Module, Result, Value};
use kernweld_ptx::{Type, Variable};
use std::fmt;
use std::marker::PhantomData;

/// A [`Kernel`] whose parameters have been checked against the [`Signature`] `S`, so that launching it is safe.
pub struct Function<S> {
    kernel: Kernel,
    signature: PhantomData<fn(S)>,
}

mod private {
    pub trait Signature {
        /// Each parameter's class, size and name in Rust.
        fn parameters() -> Vec<(super::Class, usize, &'static str)>;
    }
}

/// A kernel's parameters: a tuple of up to 16 [`Value`] types, such as `(View<f32>, f32, u32)`.
pub trait Signature: private::Signature {}

/// A tuple with an [`Argument`] for each parameter of `S`.
#[diagnostic::on_unimplemented(message = "the arguments `{Self}` do not fit the kernel's parameters `{S}`")]
pub trait Arguments<S: Signature> {
    #[doc(hidden)]
    fn encode_all(self) -> Vec<Sealed>;
}

macro_rules! tuples {
    () => { tuples!(@one); };
    ($value:ident $argument:ident $($values:ident $arguments:ident)*) => {
        tuples!(@one $value $argument $($values $arguments)*);
        tuples!($($values $arguments)*);
    };
    (@one $($value:ident $argument:ident)*) => {
        impl<$($value: Value),*> Signature for ($($value,)*) {}

        impl<$($value: Value),*> private::Signature for ($($value,)*) {
            fn parameters() -> Vec<(Class, usize, &'static str)> {
                vec![$(describe::<$value>()),*]
            }
        }

        impl<$($value: Value, $argument: Argument<$value>),*> Arguments<($($value,)*)> for ($($argument,)*) {
            #[allow(non_snake_case)]
            fn encode_all(self) -> Vec<Sealed> {
                let ($($argument,)*) = self;
                vec![$($argument.encode()),*]
            }
        }
    };
}
tuples!(V1 A1 V2 A2 V3 A3 V4 A4 V5 A5 V6 A6 V7 A7 V8 A8 V9 A9 V10 A10 V11 A11 V12 A12 V13 A13 V14 A14 V15 A15 V16 A16);

fn describe<V: sealed::Value>() -> (Class, usize, &'static str) {
    let (class, size) = V::class_and_size();
    (class, size, if class == Class::Pointer { "View" } else { std::any::type_name::<V>() })
}

/// PTX says how large a parameter is, and may say whether it is a float. It does not say what a pointer points to.
fn suits(class: Class, size: usize, parameter: &Variable) -> bool {
    let untyped = matches!(parameter.ty, Type::B8 | Type::B16 | Type::B32 | Type::B64);
    let agrees = match class {
        Class::Pointer => parameter.dimensions.is_empty() && !parameter.ty.is_float(),
        Class::Integer => !parameter.ty.is_float(),
        Class::Float => untyped || parameter.ty.is_float(),
        Class::Other => true,
    };
    agrees && parameter.bytes() == size as u64
}

impl Module {
    /// The kernel with this name, if its parameters agree with `S` in number, in size, and in being floats or not.
    ///
    /// ```
    /// # use kernweld::*;
    /// # fn main() -> Result<()> {
    /// # let device = Device::from_env()?;
    /// let ptx = ".version 7.0 .target sm_70 .address_size 64 .entry scale(.param .u64 x, .param .f32 by) { ret; }";
    /// // SAFETY: the kernel touches nothing.
    /// let module = unsafe { device.load_ptx(ptx) }?;
    /// assert!(module.function::<(View<f32>, f32)>("scale").is_ok());
    /// assert!(module.function::<(View<f32>, u32)>("scale").is_err());
    /// # Ok(()) }
    /// ```
    pub fn function<S: Signature>(&self, name: &str) -> Result<Function<S>> {
        let (kernel, given) = (self.kernel(name)?, S::parameters());
        let declared = &kernel.declaration().params;
        if declared.len() != given.len() {
            refuse!(InvalidValue, "kernel {name} has {} parameters, not {}", declared.len(), given.len());
        }
        for (index, (parameter, (class, size, rust))) in declared.iter().zip(given).enumerate() {
            if !suits(class, size, parameter) {
                let (ty, bytes) = (parameter.ty.name(), parameter.bytes());
                refuse!(InvalidValue, "parameter {index} of kernel {name} is {bytes} bytes of .{ty}, so not a {rust}");
            }
        }
        Ok(Function { kernel, signature: PhantomData })
    }
}

impl<S> Function<S> {
    /// The kernel, without its signature.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }
}

impl<S> Clone for Function<S> {
    fn clone(&self) -> Function<S> {
        Function { kernel: self.kernel.clone(), signature: PhantomData }
    }
}

impl<S> fmt::Debug for Function<S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Function").field(&self.kernel.name()).finish()
    }
}
