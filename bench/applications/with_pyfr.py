"""PyFR's own test cases on its CUDA back end, less the plugins that write files. A step is one time step.
PYFR_CASES names a folder that holds their meshes and settings."""

import configparser
import io
import os
import pathlib
import subprocess
import sys
import tempfile

import numpy as np
from harness import Running, SetUp, main


def find(name: str) -> pathlib.Path:
    folder = os.environ.get("PYFR_CASES")
    found = next(pathlib.Path(folder).resolve().rglob(name), None) if folder else None
    if not found:
        sys.exit(f"set PYFR_CASES to a folder that holds {name}, from PyFR-Test-Cases")
    return found


def case(name: str) -> SetUp:
    def set_up() -> Running:
        mesh, settings_file = find(f"{name}.msh"), find(f"{name}.ini")
        import mpi4py

        mpi4py.rc.initialize = False
        from pyfr.backends import get_backend
        from pyfr.inifile import Inifile
        from pyfr.mpiutil import init_mpi
        from pyfr.readers.native import NativeReader
        from pyfr.solvers import get_solver

        scratch = pathlib.Path(tempfile.mkdtemp())
        subprocess.run([sys.executable, "-m", "pyfr", "import", mesh, "mesh.pyfrm"], cwd=scratch, check=True)
        ini, text = configparser.RawConfigParser(), io.StringIO()
        # PyFR's names are case-sensitive.
        ini.optionxform = str  # type: ignore[assignment,method-assign]
        ini.read(settings_file)
        for section in ini.sections():
            if section.startswith("soln-plugin"):
                ini.remove_section(section)
        ini.write(text)
        init_mpi()
        settings = Inifile(text.getvalue())
        backend = get_backend("cuda", settings)
        solver = get_solver(backend, NativeReader(str(scratch / "mesh.pyfrm")).mesh, None, settings)
        dt = settings.getfloat("solver-time-integrator", "dt")
        return Running(
            lambda: solver.advance_to(solver.tcurr + 0.999 * dt),
            backend.wait,
            lambda: np.concatenate([part.ravel() for part in solver.soln]),
        )

    return set_up


if __name__ == "__main__":
    main({"pyfr_vortex": case("euler-vortex"), "pyfr_couette": case("couette-flow")})
