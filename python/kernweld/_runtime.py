"""Loads the runtime, which the `kernweld` command carries, into this process."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

FRAMEWORKS = ("torch", "jax", "cupy", "warp")


class Error(RuntimeError):
    """kernweld cannot do what was asked. The program is as it was, and can go on without it."""

    __module__ = "kernweld"


def enable(*, report: bool = False) -> None:
    """Does for this process, and those that it starts from now on, what `kernweld run` does.

    Call it before or after importing a framework, but before the first use of the GPU, and not while another thread is
    importing or starting one. Calling it again, or under `kernweld run`, does no harm.

    With `report`, each process prints its report on standard error when it exits.

    Raises `Error` if it cannot take effect.
    """
    library, variables = _ask_command()
    # A `PyDLL` keeps Python's other threads still while the call lasts.
    if why := call_for_text(ctypes.PyDLL(library), "kw_internal_take_over_driver"):
        raise Error(f"kernweld cannot be enabled: {why}{_advice_if_late(why)}")
    os.environ.update(variables)
    if report:
        os.environ["KERNWELD_REPORT"] = "1"


def loaded() -> ctypes.CDLL:
    """The runtime, once `enable` has loaded it or `kernweld run` has put it on the library path."""
    try:
        return ctypes.CDLL("libkernweld.so")
    except OSError:
        raise Error("there is no report: call kernweld.enable() before the first use of the GPU") from None


def call_for_text(library: ctypes.CDLL, name: str) -> str | None:
    """Calls a function that returns null, or text in memory from `malloc`."""
    function = library[name]
    function.restype = ctypes.c_void_p
    address = function()
    if address is None:
        return None
    text = ctypes.string_at(address).decode()
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return text


def _command() -> Path:
    """The one that was installed with this package, whatever is on PATH."""
    packages = Path(__file__).absolute().parent.parent
    # `pip install --target` puts `bin` among the packages. Otherwise they are in PREFIX/lib/python3.N/site-packages.
    for prefix in (packages, packages.parent.parent.parent):
        if (command := prefix / "bin/kernweld").is_file():
            return command
    raise Error(f"the kernweld command is not installed with the package in {packages}: install that again")


def _ask_command() -> tuple[str, dict[str, str]]:
    """The runtime's path, and the variables that put a child process under it."""
    answer = subprocess.run([_command(), "environment"], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if answer.returncode != 0:
        why = answer.stderr.decode(errors="replace").strip().removeprefix("kernweld: ")
        raise Error(f"kernweld cannot be enabled: {why}. `kernweld doctor` says how to mend what is missing.")
    library, *fields = os.fsdecode(answer.stdout).split("\0")
    return library, dict(zip(fields[::2], fields[1::2], strict=True))


def _advice_if_late(why: str) -> str:
    if "already using the GPU" not in why:
        return ""
    imported = ", ".join(name for name in FRAMEWORKS if name in sys.modules)
    return (
        f"{f' (imported: {imported})' if imported else ''}. Call kernweld.enable() earlier, in a notebook after"
        " restarting its kernel, or start the program with `kernweld run`."
    )
