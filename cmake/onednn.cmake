# A private copy of oneDNN, taken from the onednn-cpu-gomp package in the build's environment.
# As a dependency, that package would write to the prefix's lib folder, over any libdnnl that is there.

find_package(Python COMPONENTS Interpreter REQUIRED)
find_program(PATCHELF patchelf)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "from importlib.metadata import files; print(*(f.locate() for f in files('onednn-cpu-gomp')), sep=';', end='')"
  OUTPUT_VARIABLE library ERROR_QUIET)
set(notices ${library})
list(FILTER library INCLUDE REGEX "/libdnnl\\.so\\.3$")
list(FILTER notices INCLUDE REGEX "/(LICENSE|THIRD-PARTY-PROGRAMS)$")
if(NOT library OR NOT PATCHELF)
  message(FATAL_ERROR "A build without isolation needs `pip install onednn-cpu-gomp patchelf` first. "
                      "To leave oneDNN out, pass -C cmake.define.DNNL_OPS_ONEDNN=OFF.")
endif()

# oneDNN asks libgomp for two symbol versions. This empty library answers in its place, so that the symbols
# themselves come from torch's runtime, and the machine needs no other.
file(CONFIGURE OUTPUT openmp.cpp CONTENT "")
file(CONFIGURE OUTPUT openmp.map CONTENT "GOMP_1.0 {}; OMP_1.0 {};")
add_library(dnnl_ops_openmp SHARED ${PROJECT_BINARY_DIR}/openmp.cpp)
target_link_options(dnnl_ops_openmp PRIVATE LINKER:--version-script=${PROJECT_BINARY_DIR}/openmp.map)

# Under its own name, the loader would hand our copy to any later library that needs a libdnnl.so.3.
set(copy ${PROJECT_BINARY_DIR}/libdnnl_ops_onednn.so)
add_custom_command(
  OUTPUT ${copy} DEPENDS ${library} VERBATIM
  COMMAND ${CMAKE_STRIP} -o ${copy} ${library}
  COMMAND ${PATCHELF} --set-soname libdnnl_ops_onednn.so ${copy}
  COMMAND ${PATCHELF} --replace-needed libgomp.so.1 libdnnl_ops_openmp.so ${copy}
  COMMAND ${PATCHELF} --set-rpath $ORIGIN ${copy})
add_custom_target(onednn ALL DEPENDS ${copy})
file(CONFIGURE OUTPUT NOTICE CONTENT "libdnnl_ops_onednn.so is Intel's libdnnl.so.3, from the onednn-cpu-gomp package.
It is stripped, and its name, search path and dependency on libgomp are changed. Its code is unchanged.\n")

install(TARGETS dnnl_ops_openmp LIBRARY DESTINATION dnnl_ops/_native/onednn)
install(FILES ${copy} ${notices} ${PROJECT_BINARY_DIR}/NOTICE DESTINATION dnnl_ops/_native/onednn)
