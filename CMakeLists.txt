cmake_minimum_required(VERSION 3.18)
include(cmake/supported.cmake)
require_linux()
# The hot loops are vectorised and unrolled by hand, so -O3 would only lengthen the build.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "")
project(dnnl_ops LANGUAGES CXX)
require_gcc()

# OpenMP is compiled in and not linked: the libraries bind to the runtime that torch has loaded, whatever its name.
add_library(torch_openmp INTERFACE)
target_compile_options(torch_openmp INTERFACE -fopenmp)

add_library(old_libstdcxx STATIC cmake/old_libstdcxx.cpp)
set_target_properties(old_libstdcxx PROPERTIES POSITION_INDEPENDENT_CODE ON)
link_libraries(old_libstdcxx)

add_subdirectory(kernels)

option(DNNL_OPS_ONEDNN "Put a private copy of oneDNN into the wheel" ON)
if(SKBUILD AND DNNL_OPS_ONEDNN AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  include(cmake/onednn.cmake)
endif()

# The dpcpp device is built on first use, against the torch that is installed then.
install(DIRECTORY device/runtime DESTINATION dnnl_ops/_native/device)
install(DIRECTORY fallback DESTINATION dnnl_ops/_native)
