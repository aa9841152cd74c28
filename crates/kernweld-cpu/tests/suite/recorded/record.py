#!/usr/bin/env python3
"""Records a GPU's answers in instructions.zst and kernels.zst. It needs sm_90, nvcc, Triton and zstd.

Each file is a run of records: a line of fields between tabs, the last of which counts the bytes that follow the line.
"""

import itertools
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import matrices
import triton_kernels
import values
from compilers import by_nvcc
from driver import Gpu
from launches import Launch

HERE = Path(__file__).resolve().parent
WIDTHS = {"h": 16, "r": 32, "d": 64, "p": 8}


def record(contents: bytes, *fields: object) -> bytes:
    return "\t".join(map(str, [*fields, len(contents)])).encode() + b"\n" + contents


def words(numbers: Iterator[int] | list[int]) -> bytes:
    return b"".join(number.to_bytes(8, "little") for number in numbers)


def instructions() -> Iterator[tuple[str, str]]:
    for line in (HERE / "instructions.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            sets, code = line.split(" : ")
            for choice in itertools.product(*(piece.split("|") for piece in re.split("[<>]", code))):
                yield sets, "".join(choice)


def letter(code: str, number: int) -> str:
    return next(letter for letter in WIDTHS if re.search(rf"\b{letter}{number}\b", code))


def instruction_ptx(sets: str, code: str) -> str:
    """A block of one thread for each combination of inputs."""
    count, result = len(sets.split()), letter(code, 0)
    names = [letter(code, number + 1) + str(number + 1) for number in range(count)]
    loads = " ".join(f"ld.global.b{WIDTHS[name[0]]} {name}, [in+{8 * at}];" for at, name in enumerate(names))
    widen = "selp.b16 h0, 1, 0, p0;" if result == "p" else ""
    return f""".version 8.1\n.target sm_90\n.address_size 64
        .visible .entry test(.param .u64 out_param, .param .u64 in_param) {{
        .reg .b16 h<8>; .reg .b32 g, r<8>; .reg .b64 in, mine, d<8>; .reg .pred p<8>; .shared .align 8 .b8 cell[8];
        mov.u32 g, %ctaid.x; ld.param.u64 in, [in_param]; mad.wide.u32 in, g, {8 * count}, in;
        ld.param.u64 mine, [out_param]; mad.wide.u32 mine, g, {WIDTHS[result] // 8}, mine;
        {loads} {code}; {widen} st.global.b{WIDTHS[result]} [mine], {result.replace("p", "h")}0; ret; }}\n"""


def answers(gpu: Gpu, sets: str, code: str) -> bytes:
    rows = list(itertools.product(*(values.SETS[name] for name in sets.split())))
    buffers = [bytes(len(rows) * WIDTHS[letter(code, 0)] // 8), words(itertools.chain(*rows))]
    return record(gpu.run(instruction_ptx(sets, code), "test", (len(rows), 1, 0), buffers), "answers", sets, code)


def cuda_launches(ptx: str) -> Iterator[Launch]:
    for line in re.findall("^//> (.*)", (HERE / "kernels.cu").read_text(), re.MULTILINE):
        kernel, blocks, threads, count, ty, size, tolerance, *inputs = line.split()
        yield Launch(
            "kernels.cu", ptx, kernel, int(blocks), int(threads), inputs, ty, int(size), float(tolerance), 0, int(count)
        )


def outcome(gpu: Gpu, it: Launch) -> bytes:
    buffers = [bytes(it.out_bytes), *map(values.array, it.inputs)]
    out = gpu.run(it.ptx, it.kernel, (it.blocks, it.threads, it.shared), buffers, it.count)
    shape = (it.blocks, it.threads, it.shared, it.count)
    return record(out, "launch", it.source, it.kernel, *shape, *it.inputs, it.out_type, it.tolerance)


def save(name: str, records: list[bytes]) -> None:
    subprocess.run(["zstd", "-19", "--quiet", "--force", "-o", HERE / name], input=b"".join(records), check=True)


def main() -> None:
    gpu = Gpu()
    origin = record(b"", "device", gpu.name)
    sets = [record(words(numbers), "values", name) for name, numbers in values.SETS.items()]
    save("instructions.zst", [origin, *sets, *(answers(gpu, *line) for line in instructions())])

    launches = [*matrices.launches(), *triton_kernels.launches(), *cuda_launches(by_nvcc())]
    # nvcc's PTX holds libdevice, so the tests compile it for themselves.
    texts = {it.source: it.ptx for it in launches if it.source != "kernels.cu"}
    records = [record(ptx.encode(), "ptx", source) for source, ptx in texts.items()]
    save("kernels.zst", [origin, *records, *(outcome(gpu, it) for it in launches)])


if __name__ == "__main__":
    main()
