//! Random kernels. Each takes an output, two inputs, a count `n`, a scalar and a word for its [`Detour`], and for each `i`
//! below `n` combines an element of each input into an element of the output.

use super::index::{Op, TABLE, table_entry};
use fastrand::Rng;
use kernweld::LaunchShape;

/// How elements are dealt out to threads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deal {
    /// One each, and the threads past `n` return.
    Guarded,
    /// One each, with no check.
    Exact,
    GridStride,
    /// Three each, in a loop that ends on equality.
    Counted,
    /// One each over rows of [`WIDTH`], with both axes checked.
    Rows,
}

pub const WIDTH: u32 = 24;

/// How a block's threads trade values between loading and storing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trade {
    None,
    Shared {
        is_dynamic: bool,
    },
    /// A barrier alone, which makes a shift in place safe.
    Barrier,
    Vote,
    Shuffle,
    Local,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Store {
    Plain,
    IfOdd,
    Atomic,
    InCall,
    /// Through a pointer that is read from memory.
    Indirect,
}

/// How a kernel finds an array when it is given the start of some buffer, which may be another one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detour {
    /// A table has the 32-bit distance to each element.
    Indices,
    /// The same, from a pointer that is [`BIAS`] elements before the buffer.
    OneBased,
    /// A table has the 64-bit distance to the array.
    Offset,
    /// The distance is the stride of a batch, whose number is read from memory.
    Stride,
    /// The distance is a 32-bit argument.
    Argument,
}

pub const BIAS: u64 = 41;

#[derive(Clone, Debug)]
pub struct Recipe {
    /// With the array that it leads to, the output being 0.
    pub detour: Option<(Detour, usize)>,
    pub deal: Deal,
    pub trade: Trade,
    pub store: Store,
    /// For the output and the two inputs.
    pub indices: [Vec<Op>; 3],
    pub element_bytes: u32,
    uses_floats: bool,
    has_struct: bool,
}

impl Detour {
    /// Leaves in `%at` the address of element `%x`. `direct` does that as if the array lay at `base`.
    fn ptx(self, base: &str, direct: &str) -> String {
        let indexed = |bias| {
            format!(
                "mad.wide.u32 %w, %x, 4, %way; ld.global.s32 %x, [%w]; add.s32 %x, %x, {bias};
                 mad.wide.s32 %at, %x, 4, {base};"
            )
        };
        let one = (0..TABLE).find(|&index| table_entry(index) == 1).expect("the table is a permutation");
        match self {
            Detour::Indices => indexed(0),
            Detour::OneBased => indexed(BIAS),
            Detour::Offset => format!("{direct} ld.global.s64 %w, [%way]; add.s64 %at, %at, %w;"),
            Detour::Stride => format!(
                "{direct} ld.const.s32 %t, [table+{}]; cvt.s64.s32 %w, %t; mad.lo.s64 %at, %w, %way, %at;",
                4 * one
            ),
            Detour::Argument => format!("cvt.u32.u64 %t, %way; add.s32 %x, %x, %t; mad.wide.s32 %at, %x, 4, {base};"),
        }
    }
}

impl Recipe {
    /// `is_tame` recipes are mostly elementwise, so that long chains form.
    pub fn random(rng: &mut Rng, is_tame: bool) -> Recipe {
        let odd = |rng: &mut Rng| rng.u32(..100) < if is_tame { 12 } else { 50 };
        let deal = match odd(rng) {
            true => [Deal::Exact, Deal::GridStride, Deal::Counted, Deal::Rows][rng.usize(..4)],
            false => [Deal::Guarded, Deal::Exact][rng.usize(..2)],
        };
        let shared = Trade::Shared { is_dynamic: rng.bool() };
        let trades: &[Trade] = match deal {
            Deal::Exact => &[shared, shared, Trade::Barrier, Trade::Vote, Trade::Shuffle, Trade::Local],
            Deal::Guarded => &[Trade::Barrier, Trade::Local],
            _ => &[Trade::Local],
        };
        let trade = if odd(rng) || odd(rng) { trades[rng.usize(..trades.len())] } else { Trade::None };
        let stores = [Store::IfOdd, Store::IfOdd, Store::Atomic, Store::InCall, Store::InCall, Store::Indirect];
        let store = if odd(rng) { stores[rng.usize(..stores.len())] } else { Store::Plain };
        let element_bytes = if odd(rng) && store != Store::Atomic { [1, 2, 8, 16][rng.usize(..4)] } else { 4 };
        let indices =
            [(); 3].map(|()| (0..if odd(rng) { rng.u32(1..4) } else { 0 }).map(|_| Op::random(rng)).collect());
        let detours = [Detour::Indices, Detour::OneBased, Detour::Offset, Detour::Stride, Detour::Argument];
        let may_detour = element_bytes == 4 && store != Store::Indirect && rng.u32(..6) == 0;
        let detour = may_detour.then(|| (detours[rng.usize(..detours.len())], rng.usize(..2)));
        let (uses_floats, has_struct) = (rng.u32(..4) == 0, rng.bool());
        Recipe { detour, deal, trade, store, indices, element_bytes, uses_floats, has_struct }
    }

    /// The block, the thread within the grid, and the element, for each element that a launch works on.
    pub fn elements(&self, shape: LaunchShape, n: u32) -> Vec<(u32, u32, u32)> {
        let ([gx, ..], [bx, by, _]) = (shape.grid, shape.block);
        let threads = shape.block.iter().product::<u32>();
        let all = threads * shape.grid.iter().product::<u32>();
        let of = |id: u32| -> Vec<u32> {
            let (block, thread) = (id / threads, id % threads);
            match self.deal {
                Deal::Guarded => (id..n).take(1).collect(),
                Deal::Exact => vec![id],
                Deal::GridStride => (id..n).step_by(all as usize).collect(),
                Deal::Counted => (3 * id..3 * id + 3).filter(|&i| i < n).collect(),
                Deal::Rows => {
                    let (x, y) = (block % gx * bx + thread % bx, block / gx % shape.grid[1] * by + thread / bx % by);
                    (x < WIDTH && y < n / WIDTH).then_some(y * WIDTH + x).into_iter().collect()
                }
            }
        };
        (0..all).flat_map(|id| of(id).into_iter().map(move |i| (id / threads, id, i))).collect()
    }

    pub fn arguments(&self, pointers: [u64; 3], n: u32, scalar: u32, way: u64) -> Vec<Vec<u8>> {
        let pointers = pointers.map(|pointer| pointer.to_le_bytes().to_vec());
        let scalars = [n, scalar].map(|value| value.to_le_bytes().to_vec());
        let all = [&pointers[..], &scalars, &[way.to_le_bytes().to_vec()]].concat();
        if self.has_struct { vec![all.concat()] } else { all }
    }

    fn data(&self) -> (&'static str, &'static str) {
        match self.element_bytes {
            1 => ("s8", "%v"),
            2 => ("u16", "%v"),
            4 => ("u32", "%v"),
            8 => ("v2.u32", "{%v, %v1}"),
            _ => ("v4.u32", "{%v, %v1, %v2, %v3}"),
        }
    }

    /// The work for the element `%i`.
    fn body(&self, name: &str) -> String {
        let ((ty, data), bytes) = (self.data(), self.element_bytes);
        let address = |which: usize, base: &str| {
            let ops = self.indices[which].iter().enumerate().map(|(step, op)| op.ptx(&format!("L{which}_{step}")));
            let sign = if which == 1 { 'u' } else { 's' };
            let direct = format!("mad.wide.{sign}32 %at, %x, {bytes}, {base};");
            let detour = self.detour.filter(|detour| detour.1 == which).map(|detour| detour.0.ptx(base, &direct));
            format!("mov.u32 %x, %i; {} {}", ops.collect::<String>(), detour.unwrap_or(direct))
        };
        let floats = "and.b32 %t, %v, 255; cvt.rn.f32.u32 %f, %t; sin.approx.f32 %f, %f; mul.rn.f32 %f, %f, %f;
                      mov.b32 %t, %f; add.u32 %v, %v, %t;";
        let trade = match self.trade {
            Trade::None => String::new(),
            Trade::Shared { is_dynamic } => format!(
                "mov.u32 %u, {}; mad.lo.u32 %t, %thread, 4, %u; st.shared.u32 [%t], %v; bar.sync 0;
                 sub.u32 %t, %threads, %thread; mad.lo.u32 %t, %t, 4, %u; ld.shared.u32 %t, [%t+-4]; xor.b32 %v1, %v, %t;
                 mad.lo.u32 %v, %t, 3, %v;",
                if is_dynamic { "dynamic" } else { "tile" }
            ),
            Trade::Barrier => "bar.sync 0;".into(),
            Trade::Vote => "setp.lt.s32 %p, %v, 0; bar.red.popc.u32 %t, 0, %p; add.u32 %v, %v, %t;".into(),
            Trade::Shuffle => "shfl.sync.bfly.b32 %t, %v, 5, 31, -1; mov.u32 %u, %laneid; mad.lo.u32 %v, %t, %u, %v;".into(),
            Trade::Local => "mov.u64 %w, scratch; cvta.local.u64 %w, %w; st.v2.u32 [%w], {%v, %i}; and.b32 %t, %v, 4;
                             mad.wide.u32 %w, %t, 1, %w; ld.u32 %t, [%w]; mad.lo.u32 %v, %v, 5, %t;"
                .into(),
        };
        let store = match self.store {
            Store::Plain | Store::Indirect => format!("st.{ty} [%at], {data};"),
            Store::IfOdd => format!("and.b32 %t, %v, 1; setp.ne.u32 %p, %t, 0; @%p st.global.{ty} [%at], {data};"),
            Store::Atomic => "red.global.add.u32 [%at], %v;".into(),
            Store::InCall => format!(
                "{{ .param .b64 at; .param .b32 v; st.param.b64 [at], %at; st.param.b32 [v], %v; call.uni {name}_put, (at, v); }}"
            ),
        };
        format!(
            "mov.u32 %v1, 1; mov.u32 %v2, 2; mov.u32 %v3, 3;
             {} ld.global.{ty} {data}, [%at]; mov.u32 %first, %v;
             {} ld.global.{ty} {data}, [%at];
             mad.lo.u32 %v, %first, 31, %v; xor.b32 %v, %v, %s; add.u32 %v, %v, %i; add.u32 %v2, %v2, %v;
             {} {trade}
             {} {store}",
            address(1, "%b"),
            address(2, "%c"),
            if self.uses_floats { floats } else { "" },
            address(0, "%a"),
        )
    }

    fn ptx(&self, name: &str) -> String {
        let (parameters, places) = match self.has_struct {
            true => (".param .align 8 .b8 p[40]", ["%w", "%w+8", "%w+16", "%w+24", "%w+28", "%w+32"]),
            false => (
                ".param .u64 p, .param .u64 b, .param .u64 c, .param .u32 n, .param .u32 s, .param .u64 way",
                ["p", "b", "c", "n", "s", "way"],
            ),
        };
        let loads = ["u64 %a", "u64 %b", "u64 %c", "u32 %n", "u32 %s", "u64 %way"].iter().zip(places);
        let loads: String = loads.map(|(to, from)| format!("ld.param.{to}, [{from}];")).collect();
        let flatten = |to: &str, count: &str, index: &str, size: &str| {
            format!(
                "mov.u32 {to}, %{index}.z; mov.u32 {count}, %{size}.z;
                 mov.u32 %t, %{size}.y; mov.u32 %u, %{index}.y; mad.lo.u32 {to}, {to}, %t, %u; mul.lo.u32 {count}, {count}, %t;
                 mov.u32 %t, %{size}.x; mov.u32 %u, %{index}.x; mad.lo.u32 {to}, {to}, %t, %u; mul.lo.u32 {count}, {count}, %t;"
            )
        };
        let body = self.body(name);
        let work = match self.deal {
            Deal::Guarded => format!("setp.ge.s32 %p, %i, %n; @%p ret; {body}"),
            Deal::Exact => body,
            Deal::GridStride => format!(
                "setp.ge.u32 %p, %i, %n; @%p bra END; mul.lo.u32 %k, %blocks, %threads;
                 TOP: {body} add.u32 %i, %i, %k; setp.lt.u32 %p, %i, %n; @%p bra TOP; END:"
            ),
            Deal::Counted => format!(
                "mul.lo.u32 %i, %i, 3; mov.u32 %k, 3;
                 TOP: setp.ge.s32 %p, %i, %n; @%p bra NEXT; {body}
                 NEXT: add.u32 %i, %i, 1; add.s32 %k, %k, -1; setp.ne.s32 %p, %k, 0; @%p bra TOP;"
            ),
            Deal::Rows => format!(
                "mov.u32 %t, %ctaid.x; mov.u32 %u, %ntid.x; mov.u32 %x, %tid.x; mad.lo.u32 %x, %t, %u, %x;
                 mov.u32 %t, %ctaid.y; mov.u32 %u, %ntid.y; mov.u32 %k, %tid.y; mad.lo.u32 %k, %t, %u, %k;
                 div.u32 %t, %n, {WIDTH}; setp.ge.u32 %p, %x, {WIDTH}; setp.ge.u32 %q, %k, %t; or.pred %p, %p, %q; @%p exit;
                 mad.lo.u32 %i, %k, {WIDTH}, %x; {body}"
            ),
        };
        let (ty, data) = self.data();
        format!(
            ".func {name}_put(.param .b64 at, .param .b32 v) {{
               .reg .b32 %v, %v1, %v2, %v3; .reg .b64 %at;
               ld.param.b64 %at, [at]; ld.param.b32 %v, [v]; mov.u32 %v1, %tid.x; mov.u32 %v2, %ctaid.x; mov.u32 %v3, %nctaid.x;
               add.u32 %v, %v, %v1; add.u32 %v, %v, %v3; st.{ty} [%at], {data}; ret;
             }}
             .visible .entry {name}({parameters}) {{
               .reg .b32 %i, %x, %t, %u, %k, %n, %s, %v, %v1, %v2, %v3, %first, %thread, %threads, %block, %blocks;
               .reg .b64 %a, %b, %c, %w, %at, %way; .reg .f32 %f; .reg .pred %p, %q;
               .shared .align 4 .b8 tile[1024]; .local .align 8 .b8 scratch[8];
               {} {loads} {} {} {}
               mad.lo.u32 %i, %block, %threads, %thread;
               {work} ret;
             }}\n",
            if self.has_struct { "{ .reg .b64 %w; mov.b64 %w, p;" } else { "{" },
            if self.store == Store::Indirect { "} ld.global.u64 %a, [%a];" } else { "}" },
            flatten("%thread", "%threads", "tid", "ntid"),
            flatten("%block", "%blocks", "ctaid", "nctaid"),
        )
    }
}

/// A module with the kernels `k0`, `k1` and so on.
pub fn module(recipes: &[Recipe]) -> String {
    let table: Vec<_> = (0..TABLE).map(|index| table_entry(index).to_string()).collect();
    let kernels: String = recipes.iter().enumerate().map(|(index, recipe)| recipe.ptx(&format!("k{index}"))).collect();
    format!(
        ".version 7.0\n.target sm_70\n.address_size 64\n.extern .shared .align 16 .b8 dynamic[];
         .const .align 4 .u32 table[{TABLE}] = {{{}}};\n{kernels}",
        table.join(", ")
    )
}
