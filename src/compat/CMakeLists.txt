# The front ends in the shared library. They see the public headers, api/prepared.h and each other.
file(GLOB sources CONFIGURE_DEPENDS *.cpp c/*.cpp directml/*.cpp tensorflow/*.cpp)
add_library(retrograd_compat OBJECT ${sources})
target_include_directories(retrograd_compat PUBLIC "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(retrograd_compat PRIVATE retrograd_warnings)
target_sources(retrograd PRIVATE $<TARGET_OBJECTS:retrograd_compat>)

# The TensorFlow kernel plugin. It takes its own copy of the private objects that it needs.
add_library(retrograd_compat_archive STATIC $<TARGET_OBJECTS:retrograd_compat>)
file(GLOB sources CONFIGURE_DEPENDS plugin/*.cpp)
add_library(retrograd_tensorflow MODULE ${sources} "${PROJECT_SOURCE_DIR}/src/core/sleeping_pool.cpp")
target_include_directories(retrograd_tensorflow PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(retrograd_tensorflow PRIVATE retrograd::retrograd retrograd_compat_archive
                      retrograd_warnings Threads::Threads ${CMAKE_DL_LIBS})
set(exports "${CMAKE_CURRENT_SOURCE_DIR}/plugin/exports.map")
# Its threads and its kernels outlive whoever loaded it.
target_link_options(retrograd_tensorflow PRIVATE "LINKER:--version-script=${exports},-z,nodelete")
set_target_properties(retrograd_tensorflow PROPERTIES LINK_DEPENDS "${exports}" INSTALL_RPATH "$ORIGIN")
