# libFuzzer programs, one per front end. `make test-fuzz` builds them with the `asan` preset, and runs them.
foreach(name c_api directml tensorflow)
  add_executable(fuzz_${name} ${name}.cpp mutator.cpp)
  target_link_libraries(fuzz_${name} PRIVATE retrograd::retrograd retrograd_warnings -fsanitize=fuzzer)
  list(APPEND fuzzers fuzz_${name})
endforeach()
add_custom_target(fuzzers DEPENDS ${fuzzers})
