"""What a recorded launch consists of."""

from dataclasses import dataclass


@dataclass
class Launch:
    """A kernel takes (out, a, b, c, count). `out` starts as zeros, and `a`, `b` and `c` are arrays of values.py."""

    source: str
    ptx: str
    kernel: str
    blocks: int
    threads: int
    inputs: list[str]
    out_type: str
    out_bytes: int
    # The error allowed, relative to each number or to 1 if that is more. Zero asks for the same bits.
    tolerance: float = 0
    shared: int = 0
    count: int = 0
