# The native loop of `optimize` and its steps: a library for each instruction set that has fused multiply-add.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(isa avx2 avx512)
  if(NOT TARGET kernels_${isa})
    continue()
  endif()
  get_directory_property(options DIRECTORY ../kernels DEFINITION ${isa}_options)
  add_library(plan_${isa} SHARED ${sources})
  target_include_directories(plan_${isa} PRIVATE ../kernels)
  set_target_properties(plan_${isa} PROPERTIES
    CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON CXX_SCAN_FOR_MODULES OFF
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_compile_options(plan_${isa} PRIVATE ${options} -ffp-contract=fast -Wall -Wno-psabi)
  target_link_options(plan_${isa} PRIVATE LINKER:-Bsymbolic)
  target_link_libraries(plan_${isa} PRIVATE torch_openmp)
  install(TARGETS plan_${isa} LIBRARY DESTINATION dnnl_ops/_native)
endforeach()
