//! Finds a kernel's fat binary in the program or library that registered it with CUDA's runtime.

use crate::function::Function;
use crate::image::{Home, Image, fatbin, section, vendor};
use std::collections::HashMap;
use std::ffi::c_void;
use std::path::PathBuf;
use std::sync::Arc;

/// A file this large is a vendor's library, whose kernels have no PTX that is worth the search.
const MOST_FILE_BYTES: u64 = 512 << 20;

/// Each file's fat binaries.
#[derive(Default)]
pub struct Objects(HashMap<PathBuf, Result<Vec<Arc<Image>>, String>>);

fn read(path: &PathBuf) -> Result<Vec<Arc<Image>>, String> {
    if path.metadata().is_ok_and(|about| about.len() > MOST_FILE_BYTES) {
        return Err(format!("{} is too large to search", path.display()));
    }
    let file = std::fs::read(path).map_err(|error| format!("{} cannot be read: {error}", path.display()))?;
    let (mut rest, mut images) = (section(&file, ".nv_fatbin").unwrap_or_default(), Vec::new());
    // Zeros pad the gaps between them.
    while let Some(start) = rest.iter().position(|&byte| byte != 0) {
        let (one, next) = rest[start..].split_at(fatbin::length(&rest[start..])?.min(rest.len() - start));
        images.push(Arc::new(Image::new(one)));
        rest = next;
    }
    Ok(images)
}

impl Objects {
    /// `stub` is the host function that stands for the kernel, or null if it has none.
    pub fn find(&mut self, stub: *const c_void, function: &Function) -> Result<Arc<Image>, String> {
        let path = Home::of(stub.addr()).ok_or("it was not registered with this program's CUDA runtime")?.path;
        if let Some(library) = vendor::library(&path) {
            return Ok(Arc::new(Image::of_vendor(&library)));
        }
        let images = self.0.entry(path).or_insert_with_key(read).as_ref()?;
        // Only a name that is local to its source file can repeat with other code, and any fat binary may then be its own.
        let (mut found, mut unreadable) = (Vec::new(), None);
        for image in images {
            match image.source(function.arch, function.sm) {
                Ok(module) => found.extend(module.function(&function.name).map(|kernel| (image, kernel.linkage))),
                Err(why) => unreadable = Some(why),
            }
        }
        match (&found[..], unreadable) {
            ([(image, _)], None) | ([(image, kernweld_ptx::Linkage::Visible)], _) => Ok((*image).clone()),
            ([] | [_], Some(why)) => Err(why),
            ([], None) => Err("its PTX is not in the file that registered it".into()),
            _ => Err("several source files define a kernel of its name".into()),
        }
    }
}
