# For find_package(Outboard). Paths are relative to this file, so that the tree works wherever it is unpacked.
if(NOT TARGET Outboard::outboard)
  get_filename_component(_outboard_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
  get_filename_component(_outboard_prefix "${_outboard_prefix}/../../.." ABSOLUTE)
  add_library(Outboard::outboard SHARED IMPORTED)
  # The loader does not search the library's folder, so an installed program needs the RPATH too.
  set_target_properties(Outboard::outboard PROPERTIES
    IMPORTED_LOCATION "${_outboard_prefix}/lib/outboard/liboutboard.so"
    IMPORTED_NO_SONAME TRUE
    INTERFACE_INCLUDE_DIRECTORIES "${_outboard_prefix}/include"
    INTERFACE_LINK_OPTIONS "LINKER:-rpath,${_outboard_prefix}/lib/outboard")
  unset(_outboard_prefix)
endif()
