#!/usr/bin/env python3
"""Runs CUDA programs with and without `kernweld run`, and fails if their output differs. It needs an H100 or H200,
and runs from the folder that bench/pack made. `products` needs cuBLAS, `libraries` NCCL too,
and `model` and `eager` PyTorch."""

import argparse
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
DIST = HERE.parent.parent
TIMEOUT_S = os.environ.get("TIMEOUT_S", "300")
TURN_S = 0.03
UNDER = f"KERNWELD_REPORT=json {DIST}/bin/kernweld run --"
NVCC = f"nvcc -std=c++17 -O2 -I{HERE} -o program"
BEHAVIOUR = f"{NVCC} {HERE}/behaviour.cu -lcuda"
UNSEEN = f"{NVCC} {HERE}/unseen.cu -lcuda"
ROUNDING = f"python3 {HERE}/rounding.py > rounding.cu && {NVCC} -arch=sm_90 rounding.cu"
ONE_CALL = f"-DONE_CALL -I{DIST}/include -L{DIST}/lib -lkernweld -Xlinker -rpath,{DIST}/lib"


@dataclass
class Program:
    build: str
    run: str = "./program"
    # What is run in its place, each time expecting the same output.
    rivals: tuple[str, ...] = (f"KERNWELD_COMPILE=wait {UNDER} ./program", f"{UNDER} ./program")
    has_ptx: bool = True
    is_timed: bool = False
    # It prints the median of many short batches, so it can take turns with its rivals.
    takes_turns: bool = False


FORCED = (f"KERNWELD_COMPILE=wait {UNDER} ./program",)
PROGRAMS = {
    "static": Program(f"{BEHAVIOUR} -arch=sm_90"),
    "dynamic": Program(f"{BEHAVIOUR} -arch=sm_90 -cudart=shared", rivals=FORCED),
    "other-ptx": Program(
        f"{BEHAVIOUR} -gencode=arch=compute_80,code=compute_80 -gencode=arch=compute_90,code=sm_90",
        rivals=FORCED,
        has_ptx=False,
    ),
    "one-call": Program(
        f"{BEHAVIOUR} -arch=sm_90 {ONE_CALL} && mv program rebuilt && {BEHAVIOUR} -arch=sm_90", rivals=("./rebuilt",)
    ),
    "watchers": Program(f"{NVCC} -arch=sm_90 {HERE}/watchers.cu -lcuda"),
    "lifted-watchers": Program(f"{NVCC} -gencode=arch=compute_90,code=sm_90 {HERE}/watchers.cu -lcuda"),
    "unseen": Program(UNSEEN),
    "memory": Program(UNSEEN, "./program memory", (f"{UNDER} ./program memory",), is_timed=True),
    "rounding": Program(ROUNDING, rivals=FORCED),
    "fast-math": Program(f"{ROUNDING} --use_fast_math", rivals=FORCED),
    "products": Program(f"{NVCC} -arch=sm_90 {HERE}/products.cu -lcublas -lcublasLt"),
    "libraries": Program(f"{NVCC} -arch=sm_90 {HERE}/libraries.cu -lcublas -l:libnccl.so.2", is_timed=True),
    "no-graph": Program(f"{NVCC} -arch=sm_90 {HERE}/no_graph.cu"),
    "restless": Program(
        f"{NVCC} -arch=sm_90 {HERE}/restless.cu",
        rivals=("./program", f"{DIST}/bin/kernweld run -- ./program", f"{DIST}/programs/cuda/restless"),
        is_timed=True,
        takes_turns=True,
    ),
    "eager": Program("true", f"python3 {HERE}/eager.py", (f"{UNDER} python3 {HERE}/eager.py",), is_timed=True),
    # The first run fills PyTorch's cache, so that all later ones use the same kernels.
    "model": Program(
        f"python3 {HERE}/model.py",
        f"python3 {HERE}/model.py",
        (f"KERNWELD_COMPILE=wait {UNDER} python3 {HERE}/model.py", f"{UNDER} python3 {HERE}/model.py"),
        is_timed=True,
    ),
}


def shell(command: str, folder: Path) -> subprocess.CompletedProcess[str]:
    limited = ["timeout", "--kill-after=5", TIMEOUT_S, "sh", "-c", command]
    return subprocess.run(limited, cwd=folder, capture_output=True, errors="replace", check=False)


def by_turns(commands: list[str], folder: Path) -> list[subprocess.CompletedProcess[str]]:
    """Runs them on one core, each for a few milliseconds at a time, since a host's speed drifts by more than they differ."""
    pinned = ["taskset", "-c", str(max(os.sched_getaffinity(0))), "sh", "-c"]
    pipe, deadline = subprocess.PIPE, time.monotonic() + float(TIMEOUT_S)
    processes = []
    for command in commands:
        processes.append(
            subprocess.Popen(
                [*pinned, command], cwd=folder, stdout=pipe, stderr=pipe, text=True, start_new_session=True
            )
        )
        os.killpg(processes[-1].pid, signal.SIGSTOP)
    while running := [process for process in processes if process.poll() is None]:
        for process in running:
            os.killpg(process.pid, signal.SIGCONT if time.monotonic() < deadline else signal.SIGKILL)
            time.sleep(TURN_S)
            os.killpg(process.pid, signal.SIGSTOP)
    return [subprocess.CompletedProcess(it.args, it.returncode, *it.communicate()) for it in processes]


def answers(result: subprocess.CompletedProcess[str]) -> list[str]:
    return [line for line in result.stdout.splitlines() if not line.startswith("time ")]


def time_of(results: list[subprocess.CompletedProcess[str]]) -> str:
    times = [float(us) for result in results for us in re.findall(r"^time (.*)", result.stdout, re.MULTILINE)]
    return f", {statistics.median(times):.3f} us" if times else ""


def fused_graphs(result: subprocess.CompletedProcess[str], with_rounds: bool = True) -> list[bool]:
    reports = map(json.loads, re.findall(r'^\{"process":.*', result.stderr, re.MULTILINE))
    graphs = (graph for report in reports for graph in report["graphs"])
    return [graph["fused_runs"] > 0 for graph in graphs if with_rounds or not graph.get("repeat")]


def fault(program: Program, rival: str, expected: list[str], result: subprocess.CompletedProcess[str]) -> str | None:
    got = answers(result)
    if result.returncode or got != expected:
        return f"exit status {result.returncode}, and these lines differ: {sorted(set(got) ^ set(expected))[:20]}"
    wanted = [line == "expect fused" for line in expected if line.startswith("expect ")]
    fused = fused_graphs(result, with_rounds=not wanted)
    if "COMPILE=wait" in rival and program.has_ptx and (fused != wanted if wanted else not any(fused)):
        return f"these graphs were fused: {fused}, and not these: {wanted}"
    return None


def compare(name: str, folder: Path, options: argparse.Namespace) -> bool:
    program = PROGRAMS[name]
    runs = range(options.runs if program.is_timed else 1)
    commands = [program.run, *program.rivals]
    passes = [
        by_turns(commands, folder) if program.takes_turns else [shell(it, folder) for it in commands] for _ in runs
    ]
    plain, *others = [[results[index] for results in passes] for index in range(len(commands))]
    lines, right = [f"{name}: exit status {plain[0].returncode}{time_of(plain)}"], plain[0].returncode == 0
    for rival, results in zip(program.rivals, others, strict=True) if right else ():
        why = next(filter(None, (fault(program, rival, answers(plain[0]), result) for result in results)), None)
        fused = fused_graphs(results[0])
        lines.append(
            f"  {rival.replace(UNDER, 'kernweld run').replace(program.run, '')}: {why or 'same output'}{time_of(results)}"
        )
        lines[-1] += f", {sum(fused)} of {len(fused)} graphs fused" * bool(fused)
        lines += [results[0].stderr[-6000:]] * bool(why or options.verbose)
        right &= not why
    print(*lines, *[plain[0].stderr[-2000:]] * bool(plain[0].returncode), sep="\n", flush=True)
    return right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", help=f"of {', '.join(PROGRAMS)}; default: all")
    parser.add_argument("--runs", type=int, default=1, help="report the median time of this many processes")
    parser.add_argument("--verbose", action="store_true", help="show every report")
    options = parser.parse_args()
    if unknown := set(options.programs) - set(PROGRAMS):
        sys.exit(f"no program {', '.join(sorted(unknown))}; there are {', '.join(PROGRAMS)}")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(PROGRAMS)) as pool:
        os.environ.setdefault("KERNWELD_CACHE", f"{scratch}/.cache")

        def prepare(name: str) -> bool:
            """Builds it, and compares at once if a busy machine does no harm."""
            folder = Path(scratch, name)
            folder.mkdir()
            if (result := shell(PROGRAMS[name].build, folder)).returncode:
                print(f"{name}: cannot be built:\n{result.stderr[-2000:]}", flush=True)
                return False
            return PROGRAMS[name].is_timed or compare(name, folder, options)

        names = options.programs or list(PROGRAMS)
        right = dict(zip(names, pool.map(prepare, names), strict=True))
        for name in names:
            if right[name] and PROGRAMS[name].is_timed:
                right[name] = compare(name, Path(scratch, name), options)
    sys.exit(0 if all(right.values()) else 1)


if __name__ == "__main__":
    main()
