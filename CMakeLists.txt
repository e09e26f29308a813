cmake_minimum_required(VERSION 3.18)
# The hot loops are vectorised and unrolled by hand, so -O3 would only lengthen the build.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "")
project(dnnl_ops LANGUAGES CXX)

add_subdirectory(device/kernels)

# The dpcpp device is built on first use, against the torch that is installed then.
install(DIRECTORY device/runtime DESTINATION dnnl_ops/_native/device)
install(DIRECTORY fallback DESTINATION dnnl_ops/_native)
