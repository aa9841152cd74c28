"""The inputs of what is recorded: edge values for single instructions, and seeded arrays for kernels.

As a program, it writes the arrays that its arguments name, one after another.
"""

import random
import struct
import sys

ARRAY_BYTES = 16384
# The bits of each format's exponent and fraction.
FORMATS = {"e5m2": (5, 2), "e4m3": (4, 3), "f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}


def width(name: str) -> int:
    return 1 + sum(FORMATS[name]) if name in FORMATS else 32


def number(name: str, exponent: int, fraction: int = 0, negative: bool = False) -> int:
    """The bits of 1.fraction * 2^exponent. A negative fraction counts down from that power."""
    e, f = FORMATS[name]
    return (negative << e + f) + (exponent + (1 << e - 1) - 1 << f) + fraction


def floats(name: str) -> list[int]:
    """The first twelve are those that matter most."""
    e, f = FORMATS[name]
    sign, infinity, half, top = 1 << e + f, (1 << e) - 1 << f, 1 << f - 1, (1 << e - 1) - 1
    one, third = number(name, 0), number(name, -2, (1 << f) // 3)
    return [
        *(0, sign, one, sign | one + 1, one - 1, 1, sign | 1 << f, infinity - 1, infinity, sign | infinity),
        *(infinity | half | 5, sign | infinity | 3),
        *(sign | one, (1 << f) - 1, sign | half, 1 << f, sign | infinity - 1, third, number(name, 1, half)),
        *(number(name, -f - 1), number(name, -1), number(name, top - 1, 1), number(name, f, 1, True)),
    ]


def boundaries(name: str) -> list[int]:
    """Adds the numbers around which a conversion or an elementary function changes its mind."""
    f = FORMATS[name][1]
    powers = [-150, -149, -134, -127, -126, -25, -24, -17, -14, -10, -6, -1, 0, 7, 8, 15, 16, 31, 32, 63, 64, 127, 128]
    values = [
        number(name, power, step) for power in powers for step in (-1, 0, 1) if name == "f64" or -127 < power < 128
    ]
    for kept in (2, 3, 7, 10, 23)[: 4 if name == "f32" else 5]:
        tie = 1 << f - kept - 1
        values += [number(name, 1, tie), number(name, 1, tie + 1), number(name, 1, 3 * tie), number(name, 16, -tie)]
    values += [number(name, power, fraction << f - 4) for power in (0, 1, 7, 8) for fraction in (1, 4, 8, 13)]
    return floats(name) + values + [value | 1 << width(name) - 1 for value in values]


def integers(bits: int) -> list[int]:
    """The first eight are those that matter most."""
    top, half = 1 << bits - 1, 1 << bits // 2
    values = [0, 1, -1, top, top - 1, 0x9E3779B97F4A7C15 >> 64 - bits, -7, 0x800001]
    values += [2, 3, 7, 127, 128, 256, -129, half, half - 1, -half, top + 1, 0x1000003, 2049, 65520, 0x20000000000001]
    return list(dict.fromkeys(value % (1 << bits) for value in values))


def single(value: float) -> int:
    return int.from_bytes(struct.pack("<f", value), "little")


SETS = {
    **{f"i{bits}": integers(bits) for bits in (16, 32, 64)},
    **{f"j{bits}": integers(bits)[:8] for bits in (32, 64)},
    **{name: floats(name) for name in ("f16", "bf16", "f32", "f64")},
    **{name.replace("f", "g"): floats(name)[:12] for name in ("f16", "bf16", "f32", "f64")},
    "x32": boundaries("f32"),
    "x64": boundaries("f64"),
    "count": [0, 1, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 256, 257, 0x80000000, 0xFFFFFFFF],
    "angle": floats("f32")[:7] + floats("f32")[8:12] + [single(step * 0.39) for step in range(-8, 9)],
    "bytes": [byte | 255 - byte << 8 for byte in range(256)],
}


def array(name: str) -> bytes:
    """A name is FORMAT.KIND.SEED. Numbers are `near` 1, `spread` wide, `tiny`, `edges` in part, or any `bits`."""
    form, kind, _ = name.split(".")
    dice = random.Random(name)

    def draw() -> int:
        if kind == "bits":
            return dice.getrandbits(width(form))
        e, f = FORMATS[form]
        if kind == "edges" and dice.random() < 0.04:
            return dice.choice(floats(form))
        if kind == "edges" and dice.random() < 0.5:
            return dice.getrandbits(1) << e + f
        if kind == "tiny":
            return dice.getrandbits(1) << e + f | dice.getrandbits(f + 2) >> dice.randrange(f)
        reach = min(12, (1 << e - 2) - 1)
        exponent = dice.randint(-reach, reach) if kind == "spread" else dice.randint(-3, 0)
        return number(form, exponent, dice.getrandbits(f), dice.random() < 0.5)

    return b"".join(draw().to_bytes(width(form) // 8, "little") for _ in range(ARRAY_BYTES * 8 // width(form)))


if __name__ == "__main__":
    sys.stdout.buffer.write(b"".join(map(array, sys.argv[1:])))
