//! Special registers.

use super::{Lower, Result};
use crate::helpers::services;
use crate::run::abi::{Context, Thread, WARP};
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::types::I32;
use std::mem::offset_of;

impl Lower<'_> {
    pub fn lane(&self) -> Value {
        self.band(self.field(I32, self.thread, offset_of!(Thread, index)), i64::from(WARP - 1))
    }

    pub fn special(&self, name: &str) -> Result<Value> {
        let (base, axis) = name.split_once('.').unwrap_or((name, ""));
        let axis = ["x", "y", "z"].iter().position(|known| *known == axis);
        let number = |number: u32| self.constant(I32, number);
        let of_block = |offset| self.field(I32, self.context, offset);
        let lanes_from = |first: u32| self.ishl(number(u32::MAX << first), self.lane());
        let time = || self.helper(services::nanoseconds as _, &[]);
        Ok(match (base, axis) {
            ("tid", Some(axis)) => self.field(I32, self.thread, offset_of!(Thread, position) + 4 * axis),
            ("ntid", Some(axis)) => of_block(offset_of!(Context, block_size) + 4 * axis),
            // Each block is a cluster of its own.
            ("ctaid" | "clusterid", Some(axis)) => of_block(offset_of!(Context, block_index) + 4 * axis),
            ("nctaid" | "nclusterid", Some(axis)) => of_block(offset_of!(Context, grid_size) + 4 * axis),
            ("cluster_ctaid" | "cluster_ctarank" | "is_explicit_cluster", _) => number(0),
            ("cluster_nctaid" | "cluster_nctarank", _) => number(1),
            ("laneid", _) => self.lane(),
            ("warpid", _) => self.udiv(self.field(I32, self.thread, offset_of!(Thread, index)), i64::from(WARP)),
            ("nwarpid", _) => number(WARP),
            ("smid", _) => {
                self.urem(of_block(offset_of!(Context, block_index)), of_block(offset_of!(Context, processors)))
            }
            ("nsmid", _) => of_block(offset_of!(Context, processors)),
            ("lanemask_eq", _) => self.ishl(number(1), self.lane()),
            ("lanemask_ge", _) => lanes_from(0),
            ("lanemask_gt", _) => lanes_from(1),
            ("lanemask_lt", _) => self.bnot(lanes_from(0)),
            ("lanemask_le", _) => self.bnot(lanes_from(1)),
            ("dynamic_smem_size", _) => of_block(offset_of!(Context, dynamic_shared_bytes)),
            ("total_smem_size", _) => {
                self.iadd(of_block(offset_of!(Context, dynamic_shared_bytes)), number(self.program.shared.static_bytes))
            }
            // NVIDIA's driver gives a cooperative launch this address, the high half first.
            ("envreg1", _) => of_block(offset_of!(Context, meeting_place) + 4),
            ("envreg2", _) => of_block(offset_of!(Context, meeting_place)),
            ("clock64" | "globaltimer", _) => time(),
            ("clock" | "globaltimer_lo", _) => self.resize(I32, time(), false),
            ("clock_hi" | "globaltimer_hi", _) => self.ushr(time(), 32),
            _ => return Err(format!("reads %{name}, which is not supported")),
        })
    }
}
