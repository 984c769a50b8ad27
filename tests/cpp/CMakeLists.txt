include(${PROJECT_SOURCE_DIR}/cmake/GoogleTest.cmake)

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp support/*.cpp)
add_executable(retrograd_tests ${sources})
target_include_directories(retrograd_tests PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
# The tests' own code is not worth the optimizer's time.
target_compile_options(retrograd_tests PRIVATE -O1)
target_link_libraries(retrograd_tests PRIVATE retrograd_objects retrograd_highway retrograd_warnings GTest::gtest_main)
add_test(NAME retrograd_tests COMMAND retrograd_tests --gtest_brief=1)
