"""Ordinary Triton kernels. Their PTX is recorded, so none may take more than a single instruction from libdevice."""
# mypy: disable-error-code="import-not-found, untyped-decorator"

import re
from typing import Any

import triton
import triton.language as tl
from launches import Launch
from triton.backends.compiler import GPUTarget


@triton.jit
def axpy(out: tl.tensor, a: tl.tensor, b: tl.tensor, c: tl.tensor, count: tl.tensor) -> None:
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    x, y = tl.load(a + at, mask=at < count), tl.load(b + at, mask=at < count, eviction_policy="evict_first")
    tl.store(out + at, tl.where(x > 0, x * tl.load(c) + y, tl.maximum(x, y)), mask=at < count)


@triton.jit
def softmax(out: tl.tensor, a: tl.tensor, b: tl.tensor, c: tl.tensor, count: tl.tensor) -> None:
    column = tl.arange(0, 256)
    at = tl.program_id(0) * count + column
    x = tl.load(a + at, mask=column < count, other=-float("inf")).to(tl.float32)
    weights = tl.exp(x - tl.max(x))
    tl.store(out + at, weights * count / tl.sum(weights), mask=column < count)


@triton.jit
def layer_norm(out: tl.tensor, a: tl.tensor, b: tl.tensor, c: tl.tensor, count: tl.tensor) -> None:
    column = tl.arange(0, 256)
    at = tl.program_id(0) * 256 + column
    x = tl.load(a + at).to(tl.float32)
    x -= tl.sum(x) / count
    y = x / tl.sqrt(tl.sum(x * x) / count + 1e-5) * tl.load(b + column) + tl.load(c + column)
    tl.store(out + at, y * tl.sigmoid(y))


@triton.jit
def ranks(out: tl.tensor, a: tl.tensor, b: tl.tensor, c: tl.tensor, count: tl.tensor) -> None:
    at = tl.arange(0, 128)
    x = tl.load(a + at)
    tl.store(out + at, tl.cumsum(tl.sort(x)) ^ tl.randint(count, at).to(tl.int32))
    tl.store(out + 128 + tl.arange(0, 32), tl.histogram(x & 31, 32) + tl.argmax(x, 0) + tl.min(x))
    tl.atomic_add(out + 160 + (x & 15), tl.load(b + at))
    tl.atomic_max(out + 176 + (x & 15), tl.load(c + at), sem="relaxed")


@triton.jit
def transpose(out: tl.tensor, a: tl.tensor, b: tl.tensor, c: tl.tensor, count: tl.tensor) -> None:
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(out + at, tl.trans(tl.load(a + at)))


@triton.jit
def matmul(out: tl.tensor, a: tl.tensor, b: tl.tensor, c: tl.tensor, count: tl.tensor) -> None:
    side, rows = tl.arange(0, 32), tl.program_id(0) * 32 + tl.arange(0, 32)
    total = tl.load(c + rows[:, None] * 32 + side[None, :])
    for k in range(0, count, 32):
        left = tl.load(a + rows[:, None] * count + k + side[None, :], mask=k + side[None, :] < count, other=0)
        right = tl.load(b + (k + side[:, None]) * 32 + side[None, :], mask=k + side[:, None] < count, other=0)
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    tl.store(out + rows[:, None] * 32 + side[None, :], total)


@triton.jit
def tall_matmul(out: tl.tensor, a: tl.tensor, b: tl.tensor, c: tl.tensor, count: tl.tensor) -> None:
    """Has the 64 rows and 4 warps for which sm_90 gets `wgmma`."""
    side, rows = tl.arange(0, 32), tl.arange(0, 64)
    total = tl.load(c + rows[:, None] * 32 + side[None, :])
    for k in range(0, count, 32):
        left = tl.load(a + rows[:, None] * count + k + side[None, :])
        total = tl.dot(left, tl.load(b + (k + side[:, None]) * 32 + side[None, :]), total, out_dtype=total.dtype)
    tl.store(out + rows[:, None] * 32 + side[None, :], total)


@triton.jit
def tall_chain(out: tl.tensor, a: tl.tensor, b: tl.tensor, c: tl.tensor, count: tl.tensor) -> None:
    """The second product takes its left operand from registers."""
    left, right = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :], tl.arange(0, 16)
    scores = tl.dot(tl.load(a + left), tl.trans(tl.load(b + left))).to(a.dtype.element_ty)
    narrow = tl.arange(0, 64)[:, None] * 16 + right[None, :]
    tl.store(out + narrow, tl.dot(scores, tl.load(c + narrow)))


@triton.jit
def attention(out: tl.tensor, a: tl.tensor, b: tl.tensor, c: tl.tensor, count: tl.tensor) -> None:
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    query, total = tl.load(a + at), tl.zeros((32, 32), tl.float32)
    peak, weight = tl.full((32,), -float("inf"), tl.float32), tl.zeros((32,), tl.float32)
    for k in range(0, count, 32):
        scores = tl.dot(query, tl.trans(tl.load(b + k * 32 + at))) * 0.25
        higher = tl.maximum(peak, tl.max(scores, 1))
        shares, decay = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        total = tl.dot(shares.to(query.dtype), tl.load(c + k * 32 + at), total * decay[:, None])
        peak, weight = higher, weight * decay + tl.sum(shares, 1)
    tl.store(out + at, total / weight[:, None])


# The kernel, the types of out, of a and b, and of c, the blocks, the count, the result's bytes, and the tolerance.
RUNS: list[tuple[Any, str, int, int, int, float]] = [
    (axpy, "bf16 bf16 bf16", 2, 400, 1024, 0),
    (softmax, "f32 f16 f16", 2, 208, 1664, 2e-6),
    (layer_norm, "f32 bf16 bf16", 2, 256, 2048, 2e-6),
    (ranks, "i32 i32 i32", 1, 16, 768, 0),
    (transpose, "f16 f16 f16", 1, 0, 2048, 0),
    (matmul, "f16 f16 f32", 1, 112, 2048, 0),
    (matmul, "f32 bf16 f32", 1, 112, 4096, 0),
    (matmul, "f32 f32 f32", 1, 48, 4096, 0),
    (matmul, "i32 i8 i32", 1, 112, 4096, 0),
    (tall_matmul, "f16 f16 f32", 1, 96, 4096, 0),
    (tall_matmul, "f32 f32 f32", 1, 64, 8192, 0),
    (tall_matmul, "i32 i8 i32", 1, 96, 8192, 0),
    (tall_chain, "f32 bf16 bf16", 1, 0, 4096, 0),
    (attention, "f16 f16 f16", 1, 96, 2048, 2e-3),
]


def launch(sm: int, kernel: Any, types: str, blocks: int, count: int, size: int, tolerance: float) -> Launch:
    out, a, c = types.split()
    pointers = ["*" + ("fp" + ty[1:] if ty[0] == "f" else ty) for ty in (out, a, a, c)]
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(5)}
    source = triton.compiler.ASTSource(kernel, dict(zip(kernel.arg_names, [*pointers, "i32"])), attrs=aligned)
    warps = 4 if kernel in (tall_matmul, tall_chain) else 2
    built = triton.compile(source, target=GPUTarget("cuda", sm, 32), options={"num_warps": warps, "num_stages": 3})
    # Both would name folders of the machine that records.
    ptx = re.sub(r"\.section\s+\.debug_info[^}]*}", "", built.asm["ptx"])
    ptx = re.sub(r'"/[^"]*/', '"', ptx)
    inputs = [f"i32.bits.{at}" if ty[0] == "i" else f"{ty}.near.{at}" for ty, at in zip((a, a, c), "abc")]
    name, shared = f"Triton {triton.__version__} sm_{sm} {built.name} {types}", built.metadata.shared
    return Launch(
        name,
        ptx,
        built.name,
        blocks,
        32 * warps,
        inputs,
        "bits" if out[0] == "i" else out,
        size,
        tolerance,
        shared,
        count,
    )


def launches() -> list[Launch]:
    return [launch(sm, *run) for sm in (80, 90) for run in RUNS]
