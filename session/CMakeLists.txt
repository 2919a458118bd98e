quadrel_library(session FOLDERS . USES quadrel_lib quadrel_report quadrel_onnx quadrel_stablehlo
                quadrel_tile quadrel_simulator
                quadrel_runtime quadrel_cuda_compiler quadrel_cuda_runtime)
set_source_files_properties(Host.cpp PROPERTIES COMPILE_DEFINITIONS
                            QUADREL_VERSION="${PROJECT_VERSION}")

include(${PROJECT_SOURCE_DIR}/cmake/Package.cmake)
