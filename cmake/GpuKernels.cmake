# The GPU kernels are compiled by the driver when they are first used, so the library carries their text.
# Writes gpu_kernels.inc, a list of {"name", "text"} pairs, into `folder`.
function(retrograd_embed_kernels folder)
  file(GLOB files CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/gpu/kernels/*")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  set(entries "")
  foreach(file IN LISTS files)
    get_filename_component(name "${file}" NAME)
    file(READ "${file}" text)
    string(APPEND entries "{\"${name}\", R\"kernel(${text})kernel\"},\n")
  endforeach()
  file(WRITE "${folder}/gpu_kernels.new" "${entries}")
  configure_file("${folder}/gpu_kernels.new" "${folder}/gpu_kernels.inc" COPYONLY)
endfunction()
