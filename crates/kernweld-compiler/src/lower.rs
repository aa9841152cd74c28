//! Turns small copies and fills within device memory into launches of kernels of our own, so that they fuse.
//!
//! Each thread moves one unit, with the block size and unit that the graph's own kernels use most, so that a copy beside
//! an elementwise kernel gives each byte to the same thread.

use crate::footprint::Shape;
use crate::{Kernel, Kernels};
use kernweld_graph::{Extent, Fill, FlatGraph, FlatNode, KernelId, Launch, Pitched, Work};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

/// Larger copies and fills stay with the copy engines.
const MAX_BYTES: u64 = 1 << 20;

/// Whether a copy to the host is so small that a kernel's stores get there sooner, as a solver's test for convergence is.
pub fn is_answer(Extent { row_bytes, rows, slices }: Extent) -> bool {
    row_bytes <= 1024 && rows == 1 && slices == 1
}

/// Where our kernels' arguments have a fill's pattern, the destination and a copy's source.
pub const VALUE: u32 = 0;
pub const TO: u32 = 16;
pub const FROM: u32 = 32;

#[derive(Clone, Copy, Debug)]
pub struct Lowering {
    pub threads: u32,
    /// A power of two from 4 to 16.
    pub unit: u32,
}

impl Default for Lowering {
    fn default() -> Self {
        Lowering { threads: 256, unit: 4 }
    }
}

/// One of our kernels.
#[derive(Clone, Copy)]
struct Builtin {
    is_copy: bool,
    is_box: bool,
    unit: u32,
}

const BUILTINS: u64 = 20;

impl Builtin {
    fn id(self) -> KernelId {
        KernelId(u64::MAX - u64::from(self.unit.ilog2() * 4 + u32::from(self.is_box) * 2 + u32::from(self.is_copy)))
    }

    /// The arguments are the fill's value, the count of units, the row's and the slice's size, then for the destination
    /// and the source an address and two pitches.
    fn text(self) -> String {
        let unit = self.unit;
        let (ty, data) = match unit {
            1 | 2 | 4 => (format!("u{}", unit * 8), "%a"),
            8 => ("v2.u32".into(), "{%a, %b}"),
            _ => ("v4.u32".into(), "{%a, %b, %c, %d}"),
        };
        let address = |name: &str, at: u32| {
            let row = format!("ld.param.u64 {name}, [p+{at}]; mad.wide.u32 {name}, %x, {unit}, {name};");
            let pitch = |axis, at| format!("ld.param.u32 %t, [p+{at}]; mad.wide.u32 {name}, {axis}, %t, {name};");
            if self.is_box { row + &pitch("%y", at + 8) + &pitch("%z", at + 12) } else { row }
        };
        let split = "ld.param.u32 %t, [p+8]; div.u32 %y, %x, %t; rem.u32 %x, %x, %t;
                     ld.param.u32 %t, [p+12]; div.u32 %z, %y, %t; rem.u32 %y, %y, %t;";
        let fetch = match self.is_copy {
            true => format!("{} ld.global.{ty} {data}, [%from];", address("%from", FROM)),
            false => "ld.param.u32 %a, [p]; mov.u32 %b, %a; mov.u32 %c, %a; mov.u32 %d, %a;".into(),
        };
        format!(
            ".version 6.3 .target sm_70 .address_size 64
             .entry {}(.param .align 8 .b8 p[48]) {{
               .reg .b32 %a, %b, %c, %d, %t, %x, %y, %z; .reg .b64 %to, %from; .reg .pred %past;
               mov.u32 %x, %ctaid.x; mov.u32 %y, %ntid.x; mov.u32 %z, %tid.x; mad.lo.u32 %x, %x, %y, %z;
               ld.param.u32 %t, [p+4]; setp.ge.u32 %past, %x, %t; @%past ret;
               {} {fetch} {} st.global.{ty} [%to], {data}; ret;
             }}",
            self.name(),
            if self.is_box { split } else { "" },
            address("%to", TO),
        )
    }

    fn name(self) -> &'static str {
        if self.is_copy { "copy" } else { "fill" }
    }
}

/// The kernel of ours that `id` names, if it names one.
pub fn builtin(id: KernelId) -> Option<&'static Kernel> {
    static KERNELS: [OnceLock<Kernel>; BUILTINS as usize] = [const { OnceLock::new() }; BUILTINS as usize];
    let index = Some(u64::MAX - id.0).filter(|&index| index < BUILTINS)?;
    let builtin = Builtin { is_copy: index & 1 != 0, is_box: index & 2 != 0, unit: 1 << (index / 4) };
    Some(KERNELS[index as usize].get_or_init(|| {
        let module = kernweld_ptx::parse(&builtin.text()).expect("our own PTX parses");
        Kernel::new(Arc::new(module), builtin.name().into(), Arc::default())
    }))
}

impl Lowering {
    /// With the commonest block size and size of access among the graph's kernels.
    pub fn suiting(graph: &FlatGraph, kernels: &Kernels) -> Lowering {
        let (mut threads, mut launches) = (BTreeMap::<u32, usize>::new(), BTreeMap::<KernelId, usize>::new());
        let mut has_transfers = false;
        for node in &graph.nodes {
            has_transfers |= matches!(node, FlatNode::Work(Work::Copy(_) | Work::Fill(_)));
            let FlatNode::Work(Work::Kernel(launch)) = node else { continue };
            if let [width @ (64 | 128 | 256 | 512 | 1024), 1, 1] = launch.block {
                *threads.entry(width).or_default() += 1;
            }
            *launches.entry(launch.kernel).or_default() += 1;
        }
        let mut units = BTreeMap::<u32, usize>::new();
        for (id, count) in launches.into_iter().filter(|_| has_transfers) {
            let Some(Ok(code)) = kernels.get(&id).map(|kernel| kernel.ir()) else { continue };
            let last = code.code().filter(|it| it.op.reaches_global()).last().map(|access| code.moved(access));
            if let Some(bytes @ (4 | 8 | 16)) = last.map(|(ty, lanes)| ty.bytes() * lanes) {
                *units.entry(bytes).or_default() += count;
            }
        }
        let commonest = |counts: BTreeMap<u32, usize>| counts.into_iter().max_by_key(|it| it.1).map(|it| it.0);
        let usual = Lowering::default();
        Lowering { threads: commonest(threads).unwrap_or(usual.threads), unit: commonest(units).unwrap_or(usual.unit) }
    }

    /// A kernel node's own launch, or the launch that does what a small copy or fill does.
    pub fn launch(self, node: &FlatNode) -> Option<Cow<'_, Launch>> {
        let FlatNode::Work(work) = node else { return None };
        let lowered = match work {
            Work::Kernel(launch) => return Some(Cow::Borrowed(launch)),
            Work::Copy(copy) => {
                let [to, from] = [copy.to, copy.from].map(|at| Shape::of_box(at, copy.extent).hull);
                let is_apart =
                    to.end <= from.start || from.end <= to.start || rows_apart(copy.to, copy.from, copy.extent);
                self.lower(&[copy.to, copy.from], copy.extent, 0, 1).filter(|_| is_apart)
            }
            Work::Fill(fill) => self.lower(&[fill.to], fill.extent, pattern(fill), fill.element_bytes.into()),
            Work::Empty => None,
        };
        lowered.map(Cow::Owned)
    }

    fn lower(self, boxes: &[Pitched], extent: Extent, value: u32, element: u32) -> Option<Launch> {
        let bytes =
            extent.row_bytes.checked_mul(extent.rows)?.checked_mul(extent.slices).filter(|&all| all <= MAX_BYTES)?;
        let pitches = |at: &Pitched| {
            [(at.row_pitch, extent.rows), (at.slice_pitch, extent.slices)]
                .map(|(pitch, count)| if count > 1 { pitch } else { 0 })
        };
        let parts = boxes.iter().flat_map(|at| pitches(at).into_iter().chain([at.address]));
        let unit = 1 << parts.fold(extent.row_bytes | u64::from(self.unit), |all, part| all | part).trailing_zeros();
        let count = (bytes / u64::from(unit)) as u32;
        let mut args =
            [value, count, extent.row_bytes as u32 / unit, extent.rows as u32].map(u32::to_le_bytes).concat();
        for at in boxes {
            args.extend(at.address.to_le_bytes());
            for pitch in pitches(at) {
                args.extend(u32::try_from(pitch).ok()?.to_le_bytes());
            }
        }
        let threads = self.threads.min(count.next_multiple_of(32));
        (unit >= element).then(|| Launch {
            kernel: Builtin { is_copy: boxes.len() == 2, is_box: bytes != extent.row_bytes, unit }.id(),
            grid: [count.div_ceil(threads), 1, 1],
            block: [threads, 1, 1],
            shared_bytes: 0,
            args: args.into(),
            attributes: Default::default(),
        })
    }
}

/// A fill's value, repeated to fill 32 bits.
pub fn pattern(fill: &Fill) -> u32 {
    let ones = u32::MAX >> (32 - 8 * u32::from(fill.element_bytes));
    (fill.value & ones) * (u32::MAX / ones)
}

/// Whether two boxes are different columns of one matrix.
fn rows_apart(a: Pitched, b: Pitched, extent: Extent) -> bool {
    let is_matrix = extent.slices == 1 && extent.rows > 1 && a.row_pitch == b.row_pitch;
    is_matrix
        && (extent.row_bytes..=a.row_pitch - extent.row_bytes).contains(&(a.address.abs_diff(b.address) % a.row_pitch))
}
