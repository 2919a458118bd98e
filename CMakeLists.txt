cmake_minimum_required(VERSION 3.25)

include(cmake/Prerequisites.cmake)

# pip always sets CXX, to the compiler that built Python.
if(NOT DEFINED CMAKE_CXX_COMPILER AND (SKBUILD OR NOT DEFINED ENV{CXX}))
  find_program(QUADREL_CLANGXX clang++-22)
  find_program(QUADREL_CLANG clang-22)
  if(QUADREL_CLANGXX AND QUADREL_CLANG)
    set(CMAKE_CXX_COMPILER ${QUADREL_CLANGXX})
    set(CMAKE_C_COMPILER ${QUADREL_CLANG})
  endif()
endif()

# LLVM's package runs its checks in C.
project(Quadrel VERSION 0.1.0 LANGUAGES C CXX)

option(QUADREL_TESTS "Build the tests" OFF)

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Page.cmake)

foreach(folder lib onnx-import stablehlo-import compiler runtime simulator report session tools pjrt python poplar)
  add_subdirectory(${folder})
endforeach()

if(QUADREL_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench/accuracy)
endif()
