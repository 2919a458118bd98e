find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir OUTPUT_VARIABLE pybind11_folder
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
# Left undefined, this makes pybind11 probe for link-time optimisation.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
find_package(pybind11 3 CONFIG HINTS ${pybind11_folder} QUIET)
if(NOT pybind11_FOUND)
  message(FATAL_ERROR "The Python module needs pybind11: run ${Python_EXECUTABLE} -m pip install pybind11")
endif()

# The build's python folder can go on PYTHONPATH.
set(package ${CMAKE_CURRENT_BINARY_DIR}/quadrel)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} quadrel/*.py
     quadrel/*.pyi quadrel/py.typed jax_plugins/*.py)
foreach(source ${sources})
  add_custom_command(
    OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/${source}
    COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/${source}
            ${CMAKE_CURRENT_BINARY_DIR}/${source}
    DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${source})
  list(APPEND copies ${CMAKE_CURRENT_BINARY_DIR}/${source})
endforeach()
file(MAKE_DIRECTORY ${package})

function(native_module target name)
  Python_add_library(${target} MODULE WITH_SOABI ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${package}
                        BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN/lib)
  target_compile_options(${target} PRIVATE -O1 ${QUADREL_WARNINGS})
  target_link_libraries(${target} PRIVATE Quadrel::Quadrel pybind11::headers)
  if(SKBUILD)
    install(TARGETS ${target} LIBRARY DESTINATION .)
  endif()
endfunction()

native_module(quadrel_python _native Module.cpp Gpu.cpp Training.cpp ${copies})
native_module(quadrel_python_graph graph graph/Module.cpp graph/Library.cpp)
native_module(quadrel_python_ops _ops ops/Module.cpp)
target_include_directories(quadrel_python_graph PRIVATE .)
target_include_directories(quadrel_python_ops PRIVATE .)
target_link_libraries(quadrel_python_ops PRIVATE quadrel_pjrt)
