"""Times one application: `python3 FILE NAME` prints a line of JSON. Nothing here knows of kernweld."""

import collections
import fcntl
import hashlib
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

FIRST_STEPS = 20
WARM_UP_STEPS = 200
BATCHES = 15
STEPS_IN_A_BATCH = 10
UNTIMED_STEPS = 100
UNTIMED_S = 10


class Running(NamedTuple):
    """An application that has been set up."""

    step: Callable[[], object]
    wait: Callable[[], object]
    # Gives an array.
    result: Callable[[], Any]


SetUp = Callable[[], Running]


def main(applications: dict[str, SetUp]) -> None:
    if len(sys.argv) != 2 or sys.argv[1] not in applications:
        sys.exit(f"give one of: {', '.join(applications)}")
    name = sys.argv[1]
    if os.environ.get("UNTIMED") == "1":
        return exercise(applications[name]())
    # Applications may set up side by side, but only one is timed at once, and then none is starting or ending.
    lock, untimed = lock_file("applications"), lock_file("untimed")
    fcntl.flock(lock, fcntl.LOCK_SH)
    fcntl.flock(untimed, fcntl.LOCK_SH)
    start = time.perf_counter()
    running = set_up(name, applications[name])
    set_up_s = time.perf_counter() - start
    for _ in range(FIRST_STEPS):
        batch(running, 1)
    pause()
    fcntl.flock(lock, fcntl.LOCK_UN)
    fcntl.flock(lock, fcntl.LOCK_EX)
    time.sleep(0.1)
    print(json.dumps({"application": name, "set_up_s": round(set_up_s, 1)} | measure(running)), flush=True)
    if os.environ.get("CENSUS"):
        print(json.dumps({"census": name} | census(running)), flush=True)
        # The profiler can hang an orderly exit.
        os._exit(0)
    fcntl.flock(lock, fcntl.LOCK_UN)
    fcntl.flock(untimed, fcntl.LOCK_UN)
    fcntl.flock(untimed, fcntl.LOCK_EX)
    fcntl.flock(untimed, fcntl.LOCK_UN)


def lock_file(name: str) -> int:
    return os.open(os.path.join(tempfile.gettempdir(), f"{name}.lock"), os.O_CREAT | os.O_RDWR)


def set_up(name: str, application: SetUp) -> Running:
    """An application's first process tunes its kernels, and the others wait to take the same ones from its cache."""
    lock = lock_file(name)
    fcntl.flock(lock, fcntl.LOCK_EX)
    if os.fstat(lock).st_size:
        fcntl.flock(lock, fcntl.LOCK_UN)
    running = application()
    batch(running, 1)
    os.write(lock, b"tuned")
    # Closing it would not do, since the workers that a framework has forked hold it too.
    fcntl.flock(lock, fcntl.LOCK_UN)
    return running


def pause() -> None:
    time.sleep(float(os.environ.get("PAUSE_S", "3")))


def exercise(running: Running) -> None:
    """Takes a few steps, and waits for no other application."""
    batch(running, 3)
    pause()
    deadline = time.perf_counter() + UNTIMED_S
    for _ in range(UNTIMED_STEPS):
        if time.perf_counter() < deadline:
            batch(running, 1)


def measure(running: Running) -> dict[str, object]:
    for _ in range(WARM_UP_STEPS):
        batch(running, 1)
    times = [batch(running, STEPS_IN_A_BATCH) * 1e6 for _ in range(BATCHES)]
    values = np.ascontiguousarray(running.result())
    return {
        "step_us": round(statistics.median(times), 1),
        "best_us": round(min(times), 1),
        "digest": hashlib.sha256(values.data).hexdigest()[:12],
        "norm": float(np.linalg.norm(values.astype(float))),
    }


def batch(running: Running, steps: int) -> float:
    """Seconds for each step."""
    start = time.perf_counter()
    for _ in range(steps):
        running.step()
    running.wait()
    return (time.perf_counter() - start) / steps


def census(running: Running, steps: int = 4) -> dict[str, object]:
    """What one step puts on the GPU. PyTorch's profiler sees every kernel of the process, whoever launches it."""
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        batch(running, steps)
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profiler.export_chrome_trace(file.name)
        with open(file.name) as trace:
            events = json.load(trace)["traceEvents"]
    work = [event for event in events if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    calls = collections.Counter(
        event["name"] for event in events if event.get("cat") in ("cuda_runtime", "cuda_driver")
    )
    durations = collections.defaultdict(list)
    for event in work:
        durations[event["name"][:60]].append(event["dur"])
    heaviest = sorted(durations.items(), key=lambda kind: -sum(kind[1]))[:8]
    return {
        "kernels": len(work) / steps,
        "busy_us": round(sum(event["dur"] for event in work) / steps, 1),
        "median_us": statistics.median(event["dur"] for event in work),
        "under_3_us": sum(event["dur"] < 3 for event in work) / steps,
        "calls": {call: count / steps for call, count in calls.most_common(6)},
        "heaviest": [[name, len(runs) / steps, round(statistics.mean(runs), 1)] for name, runs in heaviest],
    }
