# Whatever is installed under the component `python` goes into the wheel.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(retrograd_native NB_SUPPRESS_WARNINGS NB_DOMAIN retrograd ${sources}
                    "${PROJECT_SOURCE_DIR}/src/core/fork.cpp")
target_include_directories(retrograd_native PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(retrograd_native PRIVATE retrograd::retrograd retrograd_warnings ${CMAKE_DL_LIBS})
set_target_properties(retrograd_native PROPERTIES OUTPUT_NAME _native INSTALL_RPATH "$ORIGIN")

install(TARGETS retrograd_native retrograd_tensorflow
        LIBRARY DESTINATION retrograd COMPONENT python EXCLUDE_FROM_ALL)
# A wheel holds no symbolic links, so the library goes in once, under the name that the loader asks for.
install(PROGRAMS $<TARGET_FILE:retrograd> RENAME $<TARGET_SONAME_FILE_NAME:retrograd>
        DESTINATION retrograd COMPONENT python EXCLUDE_FROM_ALL)

# Everything that the component installs.
add_custom_target(python_binaries)
add_dependencies(python_binaries retrograd_native retrograd_tensorflow)

# For development: puts the binaries beside the package's sources, where an editable install finds them.
add_custom_target(python_in_place
  COMMAND "${CMAKE_COMMAND}" --install "${PROJECT_BINARY_DIR}" --component python
          --prefix "${CMAKE_CURRENT_SOURCE_DIR}")
add_dependencies(python_in_place python_binaries)

add_subdirectory("${PROJECT_SOURCE_DIR}/bench" "${PROJECT_BINARY_DIR}/bench")
