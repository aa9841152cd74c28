"""One kernel for each matrix instruction. Each lane takes its registers from the arrays as they come."""

import itertools
from collections.abc import Iterator

from launches import Launch


def registers(letter: str, count: int) -> str:
    return "{" + ", ".join(f"{letter}{index}" for index in range(count)) + "}"


def launch(code: str, counts: list[int], inputs: list[str], warps: int, bits: int = 32, label: str = "") -> Launch:
    """`counts` are those of the `d`, `a`, `b` and `c` registers. `tile` is shared memory that starts as `a`."""
    threads, target = (128, "sm_90a") if "wgmma" in code else (32, "sm_90")

    def moves(letter: str, count: int) -> Iterator[str]:
        yield f"mad.wide.u32 at, g, {count * bits // 8}, {letter};"
        for index in range(count):
            place, register = f"[at+{index * bits // 8}]", f"{letter}{index}"
            yield (
                f"st.global.b{bits} {place}, {register};"
                if letter == "d"
                else f"ld.global.b{bits} {register}, {place};"
            )

    lines = [
        f".version 8.4\n.target {target}\n.address_size 64",
        ".visible .entry test(.param .u64 pd, .param .u64 pa, .param .u64 pb, .param .u64 pc, .param .u32 count) {",
        f".reg .b{bits} a<8>, b<8>, c<8>, d<8>; .reg .b64 a, b, c, d, at; .reg .b32 g, lane, row, r<4>; .reg .pred p;",
        *(f"ld.param.u64 {letter}, [p{letter}];" for letter in "abcd"),
        f"mov.u32 lane, %tid.x; mov.u32 g, %ctaid.x; mad.lo.u32 g, g, {threads}, lane;",
    ]
    if "tile" in code:
        lines += [
            f".shared .align 1024 .b8 tile[{128 * threads}]; mov.u32 row, tile; mad.lo.u32 row, lane, 128, row;",
            "mad.wide.u32 at, lane, 128, a; mov.u32 r0, 0;",
            "fill: ld.global.b32 r1, [at]; add.u32 r2, row, r0; st.shared.b32 [r2], r1;",
            "add.u64 at, at, 4; add.u32 r0, r0, 4; setp.lt.u32 p, r0, 128; @p bra fill; bar.sync 0;",
        ]
    lines += [line for letter, count in zip("abc", counts[1:]) for line in moves(letter, count)]
    lines += [code + ";", *moves("d", counts[0]), "ret; }\n"]
    name = label or next(word for word in code.split() if "sync.aligned" in word)
    return Launch(
        name, "\n".join(lines), "test", warps, threads, inputs, "bits", warps * threads * counts[0] * bits // 8
    )


def product(form: str, counts: list[int], inputs: list[str], warps: int) -> Launch:
    operands = ", ".join(registers(letter, count) for letter, count in zip("dabc", counts))
    return launch(f"{form} {operands}", counts, inputs, warps, 64 if "f64" in form else 32)


def products(warps: int) -> Iterator[Launch]:
    floats = [
        ("m16n8k16", 4, 2, "f16"),
        ("m16n8k8", 2, 1, "f16"),
        ("m16n8k16", 4, 2, "bf16"),
        ("m16n8k8", 2, 1, "bf16"),
    ]
    floats += [
        ("m16n8k8", 4, 2, "tf32"),
        ("m16n8k4", 2, 1, "tf32"),
        ("m16n8k32", 4, 2, "e4m3"),
        ("m16n8k32", 4, 2, "e5m2"),
    ]
    floats += [("m8n8k4", 1, 1, "f64"), ("m16n8k4", 2, 1, "f64"), ("m16n8k8", 4, 2, "f64"), ("m16n8k16", 8, 4, "f64")]
    for shape, a, b, ty in floats:
        for total in {"f16": ["f32", "f16"], "f64": ["f64"]}.get(ty, ["f32"]):
            held, c = ty.replace("tf32", "f32"), 2 if total == "f16" or shape == "m8n8k4" else 4
            kinds: tuple[str, ...]
            for kinds in ("near",) * 3, ("spread",) * 3, ("edges",) * 3, ("tiny", "near", "tiny"):
                if ty.startswith("e") and kinds[0] in ("edges", "tiny"):
                    kinds = ("bits", "near", "edges") if kinds[0] == "edges" else ("near", "spread", "tiny")
                inputs = [f"{form}.{kind}.{seed}" for form, kind, seed in zip([held, held, total], kinds, "abc")]
                yield product(
                    f"mma.sync.aligned.{shape}.row.col.{total}.{ty}.{ty}.{total}", [c, a, b, c], inputs, warps
                )
    shapes = [("m8n8k16", 8, 2, 1, 1), ("m16n8k16", 8, 4, 2, 1), ("m16n8k32", 8, 4, 4, 2)]
    shapes += [("m8n8k32", 4, 2, 1, 1), ("m16n8k32", 4, 4, 2, 1), ("m16n8k64", 4, 4, 4, 2)]
    for (shape, bits, c, a, b), (x, y, limit) in itertools.product(shapes, [("s", "s", ""), ("u", "s", ".satfinite")]):
        form = f"mma.sync.aligned.{shape}.row.col{limit}.s32.{x}{bits}.{y}{bits}.s32"
        # As integers, the floats' edges lie at both ends of the range.
        yield product(form, [c, a, b, c], ["i32.bits.a", "i32.bits.b", "f32.edges.c"], 1)


def moves() -> Iterator[Launch]:
    inputs = ["i32.bits.a", "i32.bits.b", "i32.bits.c"]
    scattered = "mul.lo.u32 r0, lane, 13; and.b32 r0, r0, 31; mov.u32 r1, tile; mad.lo.u32 r0, r0, 16, r1;"
    read_back = "bar.sync 0; mov.u32 r0, tile; mad.lo.u32 r0, lane, 16, r0; ld.shared.v4.b32 {d0, d1, d2, d3}, [r0]"
    for count, turn in itertools.product((1, 2, 4), ("", ".trans")):
        form = f"sync.aligned.m8n8.x{count}{turn}.shared.b16"
        yield launch(f"{scattered} ldmatrix.{form} {registers('d', count)}, [r0+32]", [count, 0, 0, 0], inputs, 1)
        yield launch(f"{scattered} stmatrix.{form} [r0], {registers('b', count)}; {read_back}", [4, 0, 4, 0], inputs, 1)
    generic = f"{scattered} cvt.u64.u32 at, r0; cvta.shared.u64 at, at;"
    yield launch(f"{generic} ldmatrix.sync.aligned.m8n8.x2.b16 {{d0, d1}}, [at]", [2, 0, 0, 0], inputs, 1)
    yield launch("movmatrix.sync.aligned.m8n8.trans.b16 d0, a0", [1, 1, 0, 0], inputs, 1)


def fragments() -> Iterator[Launch]:
    """PTX leaves the layout of these to the machine."""
    inputs = ["i32.bits.a", "i32.bits.b", "i32.bits.c"]
    shapes = {"m16n16k16": (4, 4), "m32n8k16": (8, 2), "m8n32k16": (2, 8)}
    loads = [("m16n16k8", "a", "tf32", 4), ("m16n16k8", "b", "tf32", 4), ("m16n16k8", "c", "f32", 8)]
    for shape, counts in shapes.items():
        for which, count in zip("ab", counts):
            loads += [(shape, which, "f16", 8), (shape, which, "bf16", count), (shape, which, "s8", count // 2)]
        loads += [(shape, "c", "f16", 4), (shape, "c", "f32", 8), (shape, "c", "s32", 8)]
    for (shape, which, ty, count), layout in itertools.product(loads, ("row", "col")):
        code = f"wmma.load.{which}.sync.aligned.{layout}.{shape}.shared.{ty} {registers('d', count)}, [tile], 32"
        yield launch(code, [count, 0, 0, 0], inputs, 1)


def group_product(types: str, mode: int, options: str, left: str = "") -> Launch:
    """Matrices in shared memory are swizzled by `mode`. `left` is the left operand, if that is in registers."""
    total, ty, _ = types.split(".")
    depth, count = {"f16": 16, "bf16": 16, "tf32": 8}.get(ty, 32), 4 if total == "f16" else 8
    form = f"wgmma.mma_async.sync.aligned.m64n16k{depth}.{types}"
    code = [
        f"mov.u32 r0, tile; shr.u32 r0, r0, 4; or.b32 r0, r0, {128 << 16}; mov.u32 r1, {64 | mode << 30};",
        "mov.b64 a, {r0, r1}; add.u64 b, a, 256; fence.proxy.async; bar.sync 0;",
        *(f"mov.b32 d{index}, c{index};" for index in range(count)),
        f"wgmma.fence.sync.aligned; {form} {registers('d', count)}, {left or 'a'}, b, {options};",
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0",
    ]
    held = {"tf32": "f32.near", "u8": "i32.bits"}.get(ty, f"{ty}.near")
    inputs = [f"{held}.a", f"{held}.b", "i32.bits.c" if total == "s32" else f"{total}.near.c"]
    return launch(" ".join(code), [count, 0, 4, count], inputs, 1, label=f"{form} {mode} {left} {options}")


def group_products() -> Iterator[Launch]:
    for mode in range(4):
        yield group_product("f16.f16.f16", mode, "1, 1, -1, 0, 1")
        yield group_product("f16.f16.f16", mode, f"{mode % 2}, -1, -1, 1, 0")
    yield group_product("f32.bf16.bf16", 1, "1, -1, 1, 1", registers("b", 4))
    yield group_product("f32.tf32.tf32", 3, "1, -1, 1", registers("b", 4))
    yield group_product("s32.u8.s8", 0, "1")
    yield group_product("f32.e4m3.e4m3", 2, "1, 1, 1")
    yield group_product("f32.e5m2.e5m2", 2, "1, 1, -1")


def launches(warps: int = 1) -> list[Launch]:
    return [*products(warps), *moves(), *fragments(), *group_products()]
