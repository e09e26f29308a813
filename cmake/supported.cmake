# Stops a build that cannot work before it starts, with what to do instead.

function(require_linux)
  set(system ${CMAKE_SYSTEM_NAME} ${CMAKE_HOST_SYSTEM_NAME})  # The first is set only for a cross build.
  list(GET system 0 system)
  if(NOT system STREQUAL "Linux")
    message(FATAL_ERROR "dnnl-ops runs only on Linux, and this build is for ${system}. "
                        "On Windows, install it in WSL. On macOS, install it in a Linux container.")
  endif()
endfunction()

function(require_gcc)
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    set(reason "Its code would start a second OpenMP runtime, whose threads compete with PyTorch's.")
  elseif(CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11)
    set(reason "It lacks parts of C++20.")
  else()
    return()
  endif()
  message(FATAL_ERROR "dnnl-ops needs GCC 11 or later, and the compiler is ${CMAKE_CXX_COMPILER_ID} "
                      "${CMAKE_CXX_COMPILER_VERSION}. ${reason} Name a g++ in CXX: CXX=g++ pip install .")
endfunction()
