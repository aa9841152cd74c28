//! Keeps the `<<<>>>` of a launch while its arguments are evaluated, which may themselves launch.

use crate::abi::*;
use parking_lot::Mutex;
use std::cell::Cell;

/// A grid, a block, dynamic shared memory and a stream.
type Configuration = (dim3, dim3, u64, hipStream_t);

/// A thread's innermost configuration. It is kept in parts, as loading it whole would wait for the stores of those.
struct Innermost {
    grid: Cell<dim3>,
    block: Cell<dim3>,
    shared: Cell<u64>,
    stream: Cell<hipStream_t>,
    is_set: Cell<bool>,
}

const NO_SIZE: dim3 = dim3([0; 3]);

thread_local! {
    static INNERMOST: Innermost = const {
        let (grid, block) = (Cell::new(NO_SIZE), Cell::new(NO_SIZE));
        Innermost { grid, block, shared: Cell::new(0), stream: Cell::new(0), is_set: Cell::new(false) }
    };
}

/// The others, each with the address of its thread's innermost. A destructor may launch, so no list may end with its thread.
static OUTER: Mutex<Vec<(usize, Configuration)>> = Mutex::new(Vec::new());

impl Innermost {
    #[inline]
    fn set(&self, (grid, block, shared, stream): Configuration) {
        self.grid.set(grid);
        self.block.set(block);
        self.shared.set(shared);
        self.stream.set(stream);
    }

    #[cold]
    fn set_aside(&self) {
        let configuration = (self.grid.get(), self.block.get(), self.shared.get(), self.stream.get());
        OUTER.lock().push((std::ptr::from_ref(self).addr(), configuration));
    }

    /// Says whether there was one.
    #[cold]
    fn take_back(&self) -> bool {
        let mut all = OUTER.lock();
        let latest = all.iter().rposition(|&(thread, _)| thread == std::ptr::from_ref(self).addr());
        // The stub launches whatever it is given, and an empty grid is refused.
        self.set(latest.map_or((NO_SIZE, NO_SIZE, 0, 0), |latest| all.remove(latest).1));
        latest.is_some()
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn __hipPushCallConfiguration(grid: dim3, block: dim3, shared: u64, stream: hipStream_t) -> hipError_t {
    INNERMOST.with(|innermost| {
        innermost.is_set.replace(true).then(|| innermost.set_aside());
        innermost.set((grid, block, shared, stream));
    });
    hipSuccess
}

#[unsafe(no_mangle)]
pub extern "C" fn __hipPopCallConfiguration(
    grid: Out<dim3>,
    block: Out<dim3>,
    shared: Out<u64>,
    stream: Out<hipStream_t>,
) -> hipError_t {
    INNERMOST.with(|innermost| {
        let is_found = innermost.is_set.replace(false) || innermost.take_back();
        grid.offer(innermost.grid.get());
        block.offer(innermost.block.get());
        shared.offer(innermost.shared.get());
        stream.offer(innermost.stream.get());
        if is_found { hipSuccess } else { hipErrorMissingConfiguration }
    })
}
