"""Prints the PTX that `nvcc` or `nvrtc`, as the argument says, makes of kernels.cu. Neither needs a GPU."""

import ctypes
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = Path(__file__).resolve().with_name("kernels.cu")


def by_nvcc() -> str:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["nvcc", "-ptx", "-arch=sm_90", SOURCE], cwd=folder, check=True)
        return Path(folder, "kernels.ptx").read_text()


def by_nvrtc() -> str:
    toolkit = Path(shutil.which("nvcc") or "nvcc").resolve().parents[1]
    # NVRTC looks for the first by name alone.
    _, nvrtc = (ctypes.CDLL(str(next(toolkit.glob(f"lib*/lib{name}.so.*")))) for name in ("nvrtc-builtins", "nvrtc"))
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    options = f"-arch=compute_90\0--device-int128\0-I{toolkit}/include\0-I{toolkit}/include/cccl".encode().split(b"\0")
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), SOURCE.read_bytes(), b"kernels.cu", 0, None, None)
    failed = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    getter = "nvrtcGetProgramLog" if failed else "nvrtcGetPTX"
    getattr(nvrtc, getter + "Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, getter)(program, text)
    if failed:
        raise RuntimeError(text.value.decode())
    return text.value.decode()


if __name__ == "__main__":
    print({"nvcc": by_nvcc, "nvrtc": by_nvrtc}[sys.argv[1]]())
