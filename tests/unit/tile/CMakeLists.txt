quadrel_unit_test(tile quadrel_tile quadrel_simulator quadrel_test_support)
add_test(NAME tile_without_avx512 COMMAND test_tile --gtest_filter=IntegerChains.*:*OnAnyHost)
set_tests_properties(tile_without_avx512 PROPERTIES ENVIRONMENT QUADREL_NO_AVX512=1)
