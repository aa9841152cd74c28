//! Misuses that must not compile. The first case does, and each of the others changes one thing in it.

macro_rules! cases {
    ($($(#[$doc:meta])* $name:ident: $mode:literal, $code:literal;)*) => {$(
        $(#[$doc])*
        #[doc = concat!("```", $mode, "\nuse kernweld::*;")]
        /// fn case(device: Device, x: Buffer<f32>, n: Buffer<u32>, scale: Function<(View<f32>, f32)>, one: LaunchShape)
        /// -> Result<()> { let mut steps = Sequence::new(); let mut seen = Vec::<f32>::new();
        #[doc = $code]
        /// ; Ok(()) }
        /// ```
        struct $name;
    )*};
}

cases! {
    AllIsWell: "no_run", "unsafe { device.load_ptx(\"\") }?; x.to_vec()?[0]; device.zeroed::<u8>(1)?;
        steps.launch(&scale, one, (&x, 2.0)).copy(&x, x.slice(..)).run_if(&n, |_| ());
        steps.inspect(&x, move |values| seen.push(values[0])).host(move || drop(n.len()));
        steps.build()?.instantiate(&device)?.bind(&Parameter::<f32>::new(\"rate\", 1.0), 2.0)?";
    LoadingCodeIsUnsafe: "compile_fail,E0133", "device.load_ptx(\"\")?";
    TheHostCannotIndexABuffer: "compile_fail,E0608", "x[0]";
    TheHostCannotBorrowABuffer: "compile_fail,E0308", "let _: &[f32] = &x";
    WhatAHostNodeSeesCannotEscape: "compile_fail,E0521", "let mut kept: &[f32] = &[]; steps.inspect(&x, move |values| kept = values)";
    AHostNodeCannotBorrowWhatTheHostCanTouch: "compile_fail,E0373", "steps.host(|| seen.push(0.0))";
    ElementsAreAnyBytes: "compile_fail,E0277", "device.zeroed::<bool>(1)?";
    AnArgumentIsMissing: "compile_fail,E0277", "steps.launch(&scale, one, (&x,))";
    AScalarHasAnotherType: "compile_fail,E0277", "steps.launch(&scale, one, (&x, 2.0f64))";
    ABufferHasAnotherType: "compile_fail,E0277", "steps.launch(&scale, one, (&n, 2.0))";
    AnAddressIsNoBuffer: "compile_fail,E0277", "steps.launch(&scale, one, (x.address(), 2.0))";
    ACopyMixesTypes: "compile_fail,E0277", "steps.copy(&x, &n)";
    AParameterKeepsItsType: "compile_fail,E0277", "steps.build()?.instantiate(&device)?.bind(&Parameter::<f32>::new(\"rate\", 1.0), &x)?";
}
