"""Tries `kernweld.enable()` in a real framework: `python3 FILE FRAMEWORK WHEN` prints what it finds, and fails unless a
graph ran fused and gave the same bytes as its kernels do one by one.

WHEN is `before` or `after` the import, `asked` once the framework has counted the GPUs, `inherited` from the parent
process, or `late`, which must be refused.
"""

import importlib
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import kernweld

KERNELS = 12
LAUNCHES = 20

# The results with no graph and with one.
Results = tuple[Any, Any]


def step(x: Any) -> None:
    for _ in range(KERNELS // 2):
        x *= 0.999
        x += 0.25


def with_torch(torch: Any) -> Results:
    plain, x = torch.ones(1024, device="cuda"), torch.ones(1024, device="cuda")
    for _ in range(LAUNCHES):
        step(plain)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(x)
    for _ in range(LAUNCHES - 1):
        graph.replay()
        torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        graph.replay()
        torch.cuda.synchronize()
    kernels = [event.name[:40] for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    print("torch.profiler saw", kernels)
    assert kernels
    return plain.cpu().numpy(), x.cpu().numpy()


def with_cupy(cp: Any) -> Results:
    with cp.cuda.Stream(non_blocking=True) as stream:
        plain, x = cp.ones(1024, cp.float32), cp.ones(1024, cp.float32)
        for _ in range(LAUNCHES):
            step(plain)
        stream.begin_capture()
        step(x)
        graph = stream.end_capture()
        for _ in range(LAUNCHES):
            graph.launch(stream)
            stream.synchronize()
        return plain.get(), x.get()


def with_warp(wp: Any) -> Results:
    @wp.kernel  # type: ignore[untyped-decorator]
    def shift(x: wp.array(dtype=float)) -> None:  # type: ignore[valid-type]
        x[wp.tid()] = x[wp.tid()] * 0.999 + 0.25

    plain, x = wp.ones(1024, dtype=float), wp.ones(1024, dtype=float)
    for _ in range(LAUNCHES * KERNELS):
        wp.launch(shift, 1024, [plain])
    with wp.ScopedCapture() as capture:
        for _ in range(KERNELS):
            wp.launch(shift, 1024, [x])
    for _ in range(LAUNCHES):
        wp.capture_launch(capture.graph)
        wp.synchronize()
    return plain.numpy(), x.numpy()


def with_jax(jax: Any) -> Results:
    shift = jax.jit(lambda x: jax.numpy.sqrt(x + 0.25))

    def chain(x: Any) -> Any:
        for _ in range(KERNELS):
            x = jax.lax.optimization_barrier(shift(x))
        return x

    plain, x, graph = jax.numpy.ones(1024), jax.numpy.ones(1024), jax.jit(chain, donate_argnums=0)
    for _ in range(LAUNCHES):
        plain, x = chain(plain), graph(x).block_until_ready()
    return jax.device_get(plain), jax.device_get(x)


FRAMEWORKS: dict[str, Callable[[Any], Results]] = {
    "torch": with_torch,
    "cupy": with_cupy,
    "warp": with_warp,
    "jax": with_jax,
}
COUNT_GPUS: dict[str, Callable[[Any], object]] = {
    "torch": lambda torch: torch.cuda.is_available(),
    "cupy": lambda cp: cp.cuda.runtime.getDeviceCount(),
}


def enable() -> None:
    start = time.perf_counter()
    kernweld.enable()
    print(f"enable() took {(time.perf_counter() - start) * 1e3:.0f} ms")


def use(name: str) -> None:
    plain, fused = FRAMEWORKS[name](importlib.import_module(name))
    report = kernweld.report()
    print(report, flush=True)
    assert plain.tobytes() == fused.tobytes()
    assert report.process["pid"] == os.getpid() and any(graph["fused_runs"] for graph in report.graphs)


def refuse(name: str) -> None:
    FRAMEWORKS[name](importlib.import_module(name))
    try:
        kernweld.enable()
    except kernweld.Error as error:
        print(error)
    else:
        sys.exit("enable() did not raise")


def main(name: str, when: str) -> None:
    os.environ |= {"KERNWELD_COMPILE": "wait", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    if when == "late":
        return refuse(name)
    if when in ("after", "asked"):
        importlib.import_module(name)
    if when == "asked":
        COUNT_GPUS[name](sys.modules[name])
    enable()
    if when != "inherited":
        return use(name)
    kinds = multiprocessing.get_context("fork").Process, multiprocessing.get_context("spawn").Process
    children = [kind(target=use, args=[name]) for kind in kinds]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert not any(child.exitcode for child in children)


if __name__ == "__main__":
    main(*sys.argv[1:])
