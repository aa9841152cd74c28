# The version of HIP that the headers declare, which serves a request for any version up to it.
file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/../../../include/hip/hip_version.h" lines REGEX "define HIP_VERSION_")
string(REGEX MATCHALL "[0-9]+" numbers "${lines}")
string(REPLACE ";" "." PACKAGE_VERSION "${numbers}")

if(NOT PACKAGE_FIND_VERSION VERSION_GREATER PACKAGE_VERSION)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_FIND_VERSION VERSION_EQUAL PACKAGE_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
