"""A reaction-diffusion step in plain CuPy array code, launched as written and as a captured graph."""

from typing import Any

import cupy as cp
from harness import Running, SetUp, main


def patterns(captured: bool) -> SetUp:
    def set_up() -> Running:
        stream = cp.cuda.Stream(non_blocking=True)
        stream.use()
        u, v = cp.ones((258, 258), cp.float32), cp.zeros((258, 258), cp.float32)
        v[120:140, 120:140] = 0.25

        def laplacian(a: Any) -> Any:
            return a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] - 4 * a[1:-1, 1:-1]

        def step() -> None:
            for _ in range(4):
                a, b = u[1:-1, 1:-1], v[1:-1, 1:-1]
                reaction, spread_a, spread_b = a * b * b, laplacian(u), laplacian(v)
                a += 0.16 * spread_a - reaction + 0.035 * (1 - a)
                b += 0.08 * spread_b + reaction - 0.095 * b

        step()
        if not captured:
            return Running(step, stream.synchronize, v.get)
        stream.begin_capture()
        step()
        graph = stream.end_capture()
        return Running(lambda: graph.launch(stream), stream.synchronize, v.get)

    return set_up


if __name__ == "__main__":
    main({"cupy_graph": patterns(True), "cupy_stream": patterns(False)})
