"""Runs PTX on the first GPU."""

import ctypes
from collections.abc import Sequence

DYNAMIC_SHARED_BYTES = 8


class Gpu:
    def __init__(self) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        context, name = ctypes.c_void_p(), ctypes.create_string_buffer(100)
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)
        self.call("cuDeviceGetName", name, len(name), 0)
        self.name = name.value.decode()
        self.modules: dict[str, ctypes.c_void_p] = {}

    def call(self, function: str, *arguments: object) -> None:
        if code := getattr(self.driver, function)(*arguments):
            raise RuntimeError(f"{function} failed with error {code}")

    def run(self, ptx: str, name: str, shape: Sequence[int], buffers: Sequence[bytes], count: int = 0) -> bytes:
        """Launches with (blocks, threads, shared bytes), and returns what the first buffer then holds."""
        if ptx not in self.modules:
            module = ctypes.c_void_p()
            self.call("cuModuleLoadData", ctypes.byref(module), ptx.encode())
            self.modules[ptx] = module
        kernel, (blocks, threads, shared) = ctypes.c_void_p(), shape
        self.call("cuModuleGetFunction", ctypes.byref(kernel), self.modules[ptx], name.encode())
        self.call("cuFuncSetAttribute", kernel, DYNAMIC_SHARED_BYTES, shared)
        addresses = [ctypes.c_uint64() for _ in buffers]
        for address, contents in zip(addresses, buffers):
            self.call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(len(contents)))
            self.call("cuMemcpyHtoD_v2", address, contents, ctypes.c_size_t(len(contents)))
        # Triton adds two pointers to scratch memory, which these kernels do not use.
        arguments = [*addresses, ctypes.c_uint64(count), ctypes.c_uint64(), ctypes.c_uint64()]
        pointers = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        self.call("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, shared, None, pointers, None)
        result = ctypes.create_string_buffer(len(buffers[0]))
        self.call("cuMemcpyDtoH_v2", result, addresses[0], ctypes.c_size_t(len(result)))
        for address in addresses:
            self.call("cuMemFree_v2", address)
        return result.raw
