# The front ends in the shared library. They see the public headers and each other, and nothing below.
file(GLOB sources CONFIGURE_DEPENDS *.cpp c/*.cpp directml/*.cpp tensorflow/*.cpp)
add_library(retrograd_compat OBJECT ${sources})
target_include_directories(retrograd_compat PUBLIC "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(retrograd_compat PRIVATE retrograd_warnings)
target_sources(retrograd PRIVATE $<TARGET_OBJECTS:retrograd_compat>)
