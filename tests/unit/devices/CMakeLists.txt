file(GLOB suite CONFIGURE_DEPENDS suite/*.cpp)
add_library(quadrel_device_suite STATIC ${suite})
target_compile_options(quadrel_device_suite PUBLIC -O0 ${QUADREL_WARNINGS})
target_link_libraries(quadrel_device_suite PUBLIC quadrel_test_support pch_test GTest::gtest)

# Builds the suite as test_devices_<name>, with the backends that the sources define.
function(quadrel_device_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;USES" ${ARGN})
  add_executable(test_devices_${name} ${arg_SOURCES})
  target_link_libraries(test_devices_${name} PRIVATE quadrel_device_suite ${arg_USES})
  add_test(NAME devices_${name} COMMAND test_devices_${name} --gtest_brief=1)
endfunction()

quadrel_device_test(kernels SOURCES Kernels.cpp Interpreter.cpp KernelCountTest.cpp InPlaceTest.cpp
                    USES quadrel_graph)
quadrel_device_test(shards SOURCES Shards.cpp Interpreter.cpp CutTest.cpp USES quadrel_cuda_compiler)
quadrel_device_test(simulator SOURCES Simulator.cpp USES quadrel_tile quadrel_simulator)
quadrel_device_test(system SOURCES System.cpp USES quadrel_tile quadrel_simulator)
quadrel_device_test(cuda SOURCES Cuda.cpp USES quadrel_cuda_compiler quadrel_cuda_runtime)
set_tests_properties(devices_cuda PROPERTIES SKIP_REGULAR_EXPRESSION "there is no GPU")
