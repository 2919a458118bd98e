# The plug-in lies in the Python package, where jax_plugins/quadrel looks for it.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(quadrel_pjrt SHARED ${sources})
set_target_properties(quadrel_pjrt PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/quadrel/lib
  BUILD_RPATH_USE_ORIGIN ON
  INSTALL_RPATH $ORIGIN)
target_compile_options(quadrel_pjrt PRIVATE ${QUADREL_WARNINGS})
target_include_directories(quadrel_pjrt PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(quadrel_pjrt PUBLIC Quadrel::Quadrel PRIVATE pch_std)
install(TARGETS quadrel_pjrt LIBRARY DESTINATION lib)
