# One library for each instruction set, from the same sources. Kept apart like this, no inline function
# that was compiled for a wide set can ever be linked into the code for a narrow one.
find_package(OpenMP REQUIRED COMPONENTS CXX)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(DNNL_OPS_ISAS "baseline;avx2;avx512" CACHE STRING "The builds to make")
else()
  set(DNNL_OPS_ISAS "baseline" CACHE STRING "The builds to make")
endif()

set(baseline_options -DVECTOR_BYTES=16)
set(avx2_options -DVECTOR_BYTES=32 -mavx2 -mfma -mf16c -mtune=haswell)
set(avx512_options -DVECTOR_BYTES=64 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c
                   -mtune=skylake-avx512 -mprefer-vector-width=512)

file(GLOB sources CONFIGURE_DEPENDS *.cpp */*.cpp)
foreach(isa IN LISTS DNNL_OPS_ISAS)
  add_library(kernels_${isa} SHARED ${sources})
  target_include_directories(kernels_${isa} PRIVATE .)
  set_target_properties(kernels_${isa} PROPERTIES
    CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON CXX_SCAN_FOR_MODULES OFF
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  # Without contraction, every build rounds a product before it adds it.
  target_compile_options(kernels_${isa} PRIVATE ${${isa}_options} -ffp-contract=off -Wall -Wno-psabi)
  # The standard library's templates are exported all the same, so bind each library to its own copies.
  target_link_options(kernels_${isa} PRIVATE LINKER:-Bsymbolic)
  target_link_libraries(kernels_${isa} PRIVATE OpenMP::OpenMP_CXX)
  install(TARGETS kernels_${isa} LIBRARY DESTINATION dnnl_ops/_native)
endforeach()
