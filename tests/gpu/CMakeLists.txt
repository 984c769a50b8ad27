include(${PROJECT_SOURCE_DIR}/cmake/GoogleTest.cmake)

# These need drivers, so make/gpu.mk runs them, and CTest does not.
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp mirror.cpp ../cpp/support/*.cpp)
add_executable(retrograd_gpu_tests ${sources})
target_include_directories(retrograd_gpu_tests PRIVATE ../cpp)
target_compile_options(retrograd_gpu_tests PRIVATE -O1)
set_source_files_properties(device_test.cpp interop_test.cpp wide_test.cpp PROPERTIES COMPILE_OPTIONS -O0)
target_link_libraries(retrograd_gpu_tests PRIVATE retrograd_objects retrograd_compat retrograd_warnings GTest::gtest_main)
