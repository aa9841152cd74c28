//! Gathers the code of a graph's kernels: each distinct cubin once, and PTX where that is certainly their source.

use crate::function::{Function, ptx_variables, variable};
use crate::image::{Cubin, Image};
use crate::modules::MODULES;
use cudarc::driver::sys::CUmodule;
use kernweld_exec::record::{modules_omission, variables_of};
use kernweld_inspect::recording::{Launch, Load, Recording};
use kernweld_ptx::Module;
use std::collections::HashMap;
use std::sync::Arc;

/// What all launches of one function share.
#[derive(Clone)]
pub struct Code {
    /// With its name and code.
    pub launch: Launch,
    /// Why it is saved by name only.
    pub refusal: Option<String>,
}

#[derive(Default)]
pub struct Library {
    modules: Vec<Arc<Module>>,
    module_of: HashMap<CUmodule, usize>,
    /// Each with its cubin, which is kept so that no other has its address.
    load_of: HashMap<(CUmodule, *const Cubin), (usize, Arc<Cubin>)>,
}

impl Library {
    /// Adds what `recording` lacks of a function's code.
    pub fn add(&mut self, function: &Function, recording: &mut Recording) -> Code {
        let image = function.image(&mut |function| MODULES.lock().find(function));
        let mut launch = Launch { name: function.name.clone(), ..Launch::default() };
        let found = image.and_then(|image| self.add_image(function, &image, &mut launch, recording));
        Code { launch, refusal: found.err() }
    }

    fn add_image(
        &mut self,
        function: &Function,
        image: &Image,
        launch: &mut Launch,
        recording: &mut Recording,
    ) -> Result<(), String> {
        let (cubin, ptx) = match (image.cubin(&function.name, function.binary, function.sm), function.ptx(image)) {
            (Err(no_cubin), Err(no_ptx)) if no_cubin == no_ptx => return Err(no_ptx),
            (Err(no_cubin), Err(no_ptx)) => return Err(format!("{no_cubin}, and {no_ptx}")),
            (cubin, ptx) => (cubin.ok(), ptx.ok()),
        };
        launch.load = cubin.map(|cubin| self.add_cubin(function.module, &cubin, recording));
        launch.module = ptx.map(|module| self.add_ptx(function.module, module, recording));
        Ok(())
    }

    fn add_cubin(&mut self, module: CUmodule, cubin: &Arc<Cubin>, recording: &mut Recording) -> usize {
        let Recording { description, cubins, .. } = recording;
        let (load, _) = self.load_of.entry((module, Arc::as_ptr(cubin))).or_insert_with(|| {
            let index = cubins.iter().position(|known| *known == cubin.bytes).unwrap_or_else(|| {
                description.cubins.push(cubin.bytes.len() as u64);
                cubins.push(cubin.bytes.clone());
                cubins.len() - 1
            });
            // SAFETY: the module is a live function's.
            let locate = |name: &String| Some((name.clone(), unsafe { variable(module, name) }?));
            description
                .loads
                .push(Load { cubin: index, variables: cubin.variables.iter().filter_map(locate).collect() });
            (description.loads.len() - 1, cubin.clone())
        });
        *load
    }

    fn add_ptx(&mut self, handle: CUmodule, module: Arc<Module>, recording: &mut Recording) -> usize {
        *self.module_of.entry(handle).or_insert_with(|| {
            let (description, index) = (&mut recording.description, self.modules.len());
            // SAFETY: the module is a live function's.
            description.regions.extend(variables_of(&module, &unsafe { ptx_variables(handle, &module) }, index));
            description.modules.push(module.to_string());
            self.modules.push(module);
            index
        })
    }

    pub fn omission(&self) -> Option<String> {
        modules_omission(&self.modules)
    }
}
