cmake_minimum_required(VERSION 3.21)
project(retrograd VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Fast kernels for the backward pass of convolutional networks")

option(RETROGRAD_BUILD_TESTS "Build the C++ tests" OFF)
option(RETROGRAD_BUILD_FUZZERS "Build the libFuzzer programs, with Clang" OFF)
option(RETROGRAD_BUILD_PYTHON "Build the Python module" OFF)
option(RETROGRAD_INSTALL "Add the rules for cmake --install" ${PROJECT_IS_TOP_LEVEL})
option(RETROGRAD_WARNINGS_AS_ERRORS "Fail on compiler warnings" OFF)
option(RETROGRAD_QUICK_TESTS "Compile the tests quickly, for sanitizers and emulators" OFF)
set(RETROGRAD_ISAS all CACHE STRING "Instruction sets to compile: all, or baseline for a quick build")
set_property(CACHE RETROGRAD_ISAS PROPERTY STRINGS all baseline)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_library(retrograd_warnings INTERFACE)
target_compile_options(retrograd_warnings INTERFACE
  -Wall -Wextra -Wpedantic -Wshadow $<$<BOOL:${RETROGRAD_WARNINGS_AS_ERRORS}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 sees overlapping copies in `"text" + std::string` where there are none.
  target_compile_options(retrograd_warnings INTERFACE -Wno-restrict)
endif()

find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
include(cmake/Highway.cmake)

add_subdirectory(src)
add_subdirectory(src/compat)

if(RETROGRAD_INSTALL)
  include(cmake/Install.cmake)
endif()

if(RETROGRAD_BUILD_PYTHON)
  add_subdirectory(python)
endif()

if(RETROGRAD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/limits)
  add_subdirectory(tests/compat)
  add_subdirectory(tests/gpu)
  if(RETROGRAD_QUICK_TESTS)
    include(cmake/QuickTests.cmake)
  endif()
endif()

if(RETROGRAD_BUILD_FUZZERS)
  add_subdirectory(tests/fuzz)
endif()
