add_executable(test_ranks TrainingTest.cpp TransportTest.cpp)
target_compile_options(test_ranks PRIVATE -O0 ${QUADREL_WARNINGS})
target_link_libraries(test_ranks PRIVATE quadrel_tile quadrel_simulator quadrel_test_support pch_test
                      GTest::gtest)

add_test(NAME ranks COMMAND ${PROJECT_SOURCE_DIR}/tests/loopback -n 3 $<TARGET_FILE:test_ranks>)
# Open MPI does not free all that it allocates.
set_tests_properties(ranks PROPERTIES ENVIRONMENT LSAN_OPTIONS=detect_leaks=0)
