# Links libquadrel.so, and installs it with its headers and its CMake package. The build folder has
# the layout of an installation, so `quadrel config` and find_package work from either.

# Its code is all in static libraries, but CMake wants a source.
file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/Empty.cpp CONTENT "")
add_library(Quadrel SHARED ${CMAKE_CURRENT_BINARY_DIR}/Empty.cpp)
add_library(Quadrel::Quadrel ALIAS Quadrel)

set(exports ${CMAKE_CURRENT_LIST_DIR}/Exports.map)
set_target_properties(Quadrel PROPERTIES
  OUTPUT_NAME quadrel
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  LINK_DEPENDS ${exports}
  LINK_LIBRARY_OVERRIDE WHOLE_ARCHIVE,quadrel_poplar,quadrel_session,quadrel_report,quadrel_lib)
target_link_libraries(Quadrel PRIVATE quadrel_poplar quadrel_session)
target_link_options(Quadrel PRIVATE LINKER:--version-script=${exports} LINKER:--build-id=sha1)
# A sanitizer's own code is in the program that loads the library.
if(NOT QUADREL_SANITIZE)
  target_link_options(Quadrel PRIVATE LINKER:--no-undefined)
endif()
target_compile_features(Quadrel INTERFACE cxx_std_20)
target_include_directories(Quadrel INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                           $<INSTALL_INTERFACE:include>)

include(CMakePackageConfigHelpers)
set(package lib/cmake/Quadrel)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/${package}/QuadrelConfigVersion.cmake
                                 COMPATIBILITY SameMajorVersion)
export(TARGETS Quadrel NAMESPACE Quadrel:: FILE ${PROJECT_BINARY_DIR}/${package}/QuadrelConfig.cmake)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/include SYMBOLIC)

install(TARGETS Quadrel EXPORT Quadrel LIBRARY DESTINATION lib)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ DESTINATION include)
install(EXPORT Quadrel NAMESPACE Quadrel:: FILE QuadrelConfig.cmake DESTINATION ${package})
install(FILES ${PROJECT_BINARY_DIR}/${package}/QuadrelConfigVersion.cmake DESTINATION ${package})
