# kernweld, under the names of ROCm's CMake package.
get_filename_component(HIP_ROOT_DIR "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(HIP_PLATFORM amd)
set(HIP_HIPCC_EXECUTABLE "${HIP_ROOT_DIR}/bin/hipcc")
set(hip_HIPCC_EXECUTABLE "${HIP_HIPCC_EXECUTABLE}")
set(hip_INCLUDE_DIRS "${HIP_ROOT_DIR}/include")
set(HIP_INCLUDE_DIRS "${hip_INCLUDE_DIRS}")
set(hip_LIBRARIES hip::host hip::device)
set(HIP_LIBRARIES ${hip_LIBRARIES})

if(NOT TARGET hip::host)
  add_library(hip::amdhip64 SHARED IMPORTED)
  set_target_properties(hip::amdhip64 PROPERTIES
    IMPORTED_LOCATION "${HIP_ROOT_DIR}/lib/libkernweld.so"
    IMPORTED_SONAME libkernweld.so
    INTERFACE_INCLUDE_DIRECTORIES "${hip_INCLUDE_DIRS}"
    INTERFACE_COMPILE_DEFINITIONS __HIP_PLATFORM_AMD__)

  add_library(hip::host INTERFACE IMPORTED)
  set_target_properties(hip::host PROPERTIES INTERFACE_LINK_LIBRARIES hip::amdhip64)

  # Kernels need bin/hipcc as the C++ compiler, which reads C++ sources as HIP.
  add_library(hip::device INTERFACE IMPORTED)
  set_target_properties(hip::device PROPERTIES INTERFACE_LINK_LIBRARIES hip::host)
endif()
