# The sanitizers lose track of fibres, and the kernels are compiled with clang's flags.
if(QUADREL_SANITIZE OR NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  return()
endif()

add_library(quadrel_emulator STATIC Emulator.cpp Instructions.cpp Module.cpp Threads.cpp)
target_compile_options(quadrel_emulator PRIVATE ${QUADREL_WARNINGS})
target_link_libraries(quadrel_emulator PUBLIC quadrel_cuda_compiler ${CMAKE_DL_LIBS}
                      PRIVATE pch_std)
set_property(SOURCE Module.cpp PROPERTY COMPILE_DEFINITIONS
             QUADREL_COMPILER="${CMAKE_CXX_COMPILER}"
             QUADREL_BUILTINS="${CMAKE_CURRENT_SOURCE_DIR}/builtins.cuh")

quadrel_device_test(emulated SOURCES EmulatedTest.cpp ../cuda/Layers.cpp ../cuda/GradientLayers.cpp
                    ../cuda/ProductLayers.cpp
                    USES quadrel_emulator)
