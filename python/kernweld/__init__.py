"""Fuses the many small kernels of a CUDA program's graphs into a few launches that give the same bytes.

import kernweld

kernweld.enable()  # before the first use of the GPU
...
print(kernweld.report())
"""

from kernweld._report import Gpu, Graph, Kernel, Obstacle, Process, Repeat, Report, report
from kernweld._runtime import Error, enable

__all__ = ["Error", "Gpu", "Graph", "Kernel", "Obstacle", "Process", "Repeat", "Report", "enable", "report"]
