"""Prints a CUDA program of random floating-point kernels, in short chains, whose bytes fusing must not change.
SEED picks other kernels."""

import os
import random

CHAINS, LENGTH = 120, 3
FORMS = [
    *["({} - {} * {})", "({} * {} + {})", "({} + {})", "({} * {})"] * 3,
    *["({} / {})", "(-{})", "({} * T(0.1))", "({} * T(2))", "fmax({}, {})", "sqrt(fabs({}))", "rsqrt(fabs({}))"],
    *[
        "tanh({})",
        "exp(-fabs({}))",
        "log(1 + fabs({}))",
        "T(__expf(-fabs({})))",
        "T(__sinf({}))",
        "T(__fdividef({}, {}))",
        "(1 / {})",
        "T(__logf(fabs({})))",
        "T(__powf(fabs({}), {}))",
        "T(__tanf({}))",
        "T(__saturatef({}))",
    ],
]
BETWEEN = [
    *[""] * 4,
    "if (v0 > v1) {value} = {other};",
    "for (int k = 0; k < n; k++) {value} -= T(0.01) * {other};",
    "p[384] = {other};",
    "__syncthreads();",
]


def expression(values: int, depth: int) -> str:
    if depth == 0 or random.random() < 0.2:
        return random.choice(["scalar", *(f"v{number}" for number in range(values))])
    form = random.choice(FORMS)
    return form.format(*(expression(values, depth - 1) for _ in range(form.count("{}"))))


def kernel(name: str, kind: str) -> str:
    lines = [f"using T = {kind}; p += blockIdx.x * 64 + threadIdx.x; T v0 = p[0], v1 = p[128], v2 = p[256];"]
    depth = random.choice([1, 1, 2])
    for number in range(3, 6):
        between = random.choice(BETWEEN).format(value=f"v{number}", other=expression(number, 1))
        lines.append(f"T v{number} = {expression(number, depth)}; {between}")
    lines.append("p[0] = v5; p[128] = v4; p[256] = v3;")
    return f"__global__ void {name}({kind} *p, {kind} scalar, int n) {{ {' '.join(lines)} }}"


def main() -> None:
    random.seed(int(os.environ.get("SEED", "1")))
    print('#include "program.h"')
    kinds = [random.choice(["float", "float", "double"]) for _ in range(CHAINS)]
    for chain, kind in enumerate(kinds):
        for step in range(LENGTH):
            print(kernel(f"k{chain}_{step}", kind))
    print("int main() { cudaStream_t stream = new_stream();")
    for chain, kind in enumerate(kinds):
        scalars = [random.choice([0.3, 1.7, 1, 2]) for _ in range(LENGTH)]
        launches = "".join(f"k{chain}_{step}<<<2, 64, 0, stream>>>(p, {it}, 3);" for step, it in enumerate(scalars))
        print(f"{{ {kind} *p = random_buffer<{kind}>(512); cudaGraphExec_t executable;")
        print(f"CHECK(cudaGraphInstantiateWithFlags(&executable, capture(stream, [&] {{ {launches} }}), 0));")
        print(f'CHECK(cudaGraphLaunch(executable, stream)); print_hash("chain {chain}", p, 512); }}')
    print("}")


if __name__ == "__main__":
    main()
