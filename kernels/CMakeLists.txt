# One library for each instruction set, from the same sources. Kept apart like this, no inline function
# that was compiled for a wide set can ever be linked into the code for a narrow one.

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(DNNL_OPS_ISAS "baseline;avx2;avx512" CACHE STRING "The builds to make")
else()
  set(DNNL_OPS_ISAS "baseline" CACHE STRING "The builds to make")
endif()

# For a build that stays on this machine. The baseline library is always there: it says what the CPU runs.
option(DNNL_OPS_NATIVE "Build only the baseline and the best instruction set of this machine" OFF)
if(DNNL_OPS_NATIVE AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(probe ${CMAKE_CURRENT_BINARY_DIR}/probe.cpp)
  file(WRITE ${probe} "#include \"${CMAKE_CURRENT_SOURCE_DIR}/simd/best_isa.hpp\"\nint main() { return best_isa(); }")
  try_run(level compiled ${CMAKE_CURRENT_BINARY_DIR} ${probe})
  set(known baseline avx2 avx512)
  list(GET known ${level} best)
  set(DNNL_OPS_ISAS baseline ${best})
  list(REMOVE_DUPLICATES DNNL_OPS_ISAS)
endif()

set(baseline_options -DVECTOR_BYTES=16)
set(avx2_options -DVECTOR_BYTES=32 -mavx2 -mfma -mf16c -mtune=haswell)
set(avx512_options -DVECTOR_BYTES=64 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c
                   -mtune=skylake-avx512 -mprefer-vector-width=512)

file(GLOB sources CONFIGURE_DEPENDS *.cpp filters/*.cpp padding/*.cpp pooling/*.cpp resampling/*.cpp)
# The other folders hold the steps of plans, which need fused multiply-add. The baseline library has none.
file(GLOB steps CONFIGURE_DEPENDS */*.cpp)
list(REMOVE_ITEM steps ${sources})
set_source_files_properties(${steps} machine.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
# GCC interleaves the chains of `store_each` only if it schedules before it allocates registers.
set_property(SOURCE attention/attention.cpp elementwise/activation.cpp APPEND PROPERTY COMPILE_OPTIONS
             "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns>" "$<$<CXX_COMPILER_ID:GNU>:-fsched-pressure>")
# Parsing the headers takes longer than compiling most files, so the files of these folders are compiled as one.
option(CMAKE_UNITY_BUILD "Turn off to compile only the files that you change" ON)
foreach(folder padding pooling resampling)
  file(GLOB group ${folder}/*.cpp)
  set_source_files_properties(${group} PROPERTIES UNITY_GROUP ${folder})
endforeach()

foreach(isa IN LISTS DNNL_OPS_ISAS)
  add_library(kernels_${isa} SHARED ${sources})
  if(NOT isa STREQUAL baseline)
    target_sources(kernels_${isa} PRIVATE ${steps})
  endif()
  target_include_directories(kernels_${isa} PRIVATE .)
  set_target_properties(kernels_${isa} PROPERTIES
    CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON CXX_SCAN_FOR_MODULES OFF UNITY_BUILD_MODE GROUP
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  # Without contraction, every build rounds a product before it adds it.
  target_compile_options(kernels_${isa} PRIVATE ${${isa}_options} -ffp-contract=off -Wall -Wno-psabi)
  # The standard library's templates are exported all the same, so bind each library to its own copies.
  target_link_options(kernels_${isa} PRIVATE LINKER:-Bsymbolic)
  target_link_libraries(kernels_${isa} PRIVATE torch_openmp)
  install(TARGETS kernels_${isa} LIBRARY DESTINATION dnnl_ops/_native)
endforeach()
