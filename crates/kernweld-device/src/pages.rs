//! Addresses and the memory behind them, taken apart.

use crate::Result;
use std::any::Any;
use std::sync::Arc;

/// Larger pieces would be shared less often, and smaller ones take longer to map.
const LARGEST_PIECE: u64 = 32 << 20;

pub trait VirtualMemory: Send + Sync {
    /// A power of two, of which every address and size here is a multiple.
    fn page_bytes(&self) -> Result<u64>;

    /// A multiple of a page, of which the start and the size are multiples where [`VirtualMemory::reserve`] is given a start.
    fn plot_bytes(&self) -> u64;

    /// Addresses with no memory behind them yet. They start at `start` if that is given, and it is an error if some are
    /// taken. Otherwise, their end is the start of nothing else. Commands that use them can be prebuilt at any time.
    fn reserve(&self, bytes: u64, start: Option<u64>) -> Result<Box<dyn Addresses>>;

    /// Device memory that has no address.
    fn pages(&self, bytes: u64) -> Result<Arc<dyn Pages>>;

    /// The sizes of the pieces that go behind `bytes` of addresses, in order. They are powers of two, so that pieces suit
    /// allocations of other sizes.
    fn pieces(&self, bytes: u64) -> Result<Vec<u64>> {
        let bytes = bytes.next_multiple_of(self.page_bytes()?);
        let rest = (0..LARGEST_PIECE.ilog2()).rev().map(|bit| bytes & 1 << bit).filter(|&piece| piece > 0);
        Ok(std::iter::repeat_n(LARGEST_PIECE, (bytes / LARGEST_PIECE) as usize).chain(rest).collect())
    }
}

/// Its holder drops it only when no work uses it.
pub trait Addresses: Send + Sync {
    fn start(&self) -> u64;

    /// Takes away the memory behind them, and puts `pieces` there: none, or those that [`VirtualMemory::pieces`] lists.
    /// After an error, there is none.
    ///
    /// # Safety
    /// No work that uses the addresses is unfinished.
    unsafe fn map(&self, pieces: &[Arc<dyn Pages>]) -> Result<()>;
}

/// The memory goes back to the device once this is dropped and it is behind no address.
pub trait Pages: Any + Send + Sync {}
