# A program of its own, since it replaces operator new. `make test-long` runs the suites named Long*.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(retrograd_limit_tests ${sources})
target_compile_options(retrograd_limit_tests PRIVATE -O1)
target_link_libraries(retrograd_limit_tests PRIVATE retrograd_test_support retrograd_objects retrograd_warnings)
add_test(NAME retrograd_limit_tests COMMAND retrograd_limit_tests --gtest_brief=1 --gtest_filter=-Long*)
