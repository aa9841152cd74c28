# Makes CMake's own HIP language build with kernweld. CMake refuses a compiler whose path holds "hipcc".
set(CMAKE_HIP_COMPILER "${CMAKE_CURRENT_LIST_DIR}/bin/kernweld-cc")
set(CMAKE_HIP_COMPILER_ROCM_ROOT "${CMAKE_CURRENT_LIST_DIR}")
# Programs use the shared library, through the package hip-lang.
set(CMAKE_HIP_FLAGS_INIT -no-hip-rt)
# Any of AMD's names gives code that runs everywhere.
set(CMAKE_HIP_ARCHITECTURES gfx90a CACHE STRING "HIP architectures")
list(APPEND CMAKE_PREFIX_PATH "${CMAKE_CURRENT_LIST_DIR}")
