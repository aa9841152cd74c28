//! What a thread knows of its place and of its launch.

use super::Lower;
use crate::run::abi::{Context, Thread, WARP};
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::types::I32;
use kernweld_ir::Special;
use kernweld_ir::program::Setting;
use std::mem::offset_of;

impl Lower<'_> {
    fn thread_index(&self) -> Value {
        self.field(I32, self.thread, offset_of!(Thread, index))
    }

    fn of_block(&self, offset: usize) -> Value {
        self.field(I32, self.context, offset)
    }

    pub fn lane(&self) -> Value {
        self.band(self.thread_index(), i64::from(WARP - 1))
    }

    pub fn special(&self, special: Special) -> Value {
        let lanes_from = |first: u32| self.ishl(self.number32(u32::MAX << first), self.lane());
        match special {
            Special::Thread(axis) => self.field(I32, self.thread, offset_of!(Thread, position) + 4 * axis as usize),
            Special::BlockSize(axis) => self.of_block(offset_of!(Context, block_size) + 4 * axis as usize),
            Special::Block(axis) => self.of_block(offset_of!(Context, block_index) + 4 * axis as usize),
            Special::GridSize(axis) => self.of_block(offset_of!(Context, grid_size) + 4 * axis as usize),
            Special::Lane => self.lane(),
            Special::LaneItself => self.ishl(self.number32(1), self.lane()),
            Special::LanesFrom => lanes_from(0),
            Special::LanesAbove => lanes_from(1),
            Special::LanesBelow => self.bnot(lanes_from(0)),
            Special::LanesUpTo => self.bnot(lanes_from(1)),
        }
    }

    pub fn setting(&self, setting: Setting) -> Value {
        let processors = || self.of_block(offset_of!(Context, processors));
        let dynamic_bytes = || self.of_block(offset_of!(Context, dynamic_shared_bytes));
        match setting {
            Setting::Warp => self.udiv(self.thread_index(), i64::from(WARP)),
            Setting::Processor => self.urem(self.of_block(offset_of!(Context, block_index)), processors()),
            Setting::Processors => processors(),
            Setting::DynamicSharedBytes => dynamic_bytes(),
            Setting::SharedBytes => self.iadd(dynamic_bytes(), i64::from(self.program.layout.static_shared_bytes)),
            // NVIDIA's driver gives a cooperative launch this address.
            Setting::MeetingPlaceHigh => self.of_block(offset_of!(Context, meeting_place) + 4),
            Setting::MeetingPlaceLow => self.of_block(offset_of!(Context, meeting_place)),
        }
    }
}
