//! What can be shown of the lifter with no GPU. These need ptxas and nvdisasm on `PATH`.

mod blame;
mod forms;
mod host;
mod random;
