# The Outboard core for firmware, as the CMake target outboard::firmware. It is built by Cargo.
#
#   set(OUTBOARD_RUST_TARGET thumbv7em-none-eabihf)
#   add_subdirectory(outboard/targets/c outboard)
#   target_link_libraries(my_firmware PRIVATE outboard::firmware)
cmake_minimum_required(VERSION 3.21)
project(outboard_firmware LANGUAGES NONE)

set(OUTBOARD_RUST_TARGET "" CACHE STRING "Rust's name for the processor, such as thumbv6m-none-eabi")
set(OUTBOARD_MANY "" CACHE STRING "The length of the long lists of records, if not the default")
set(OUTBOARD_FEW "" CACHE STRING "The length of the short lists of records, if not the default")
set(OUTBOARD_POOLS "" CACHE STRING "How many pools there are, from 1 to 8, if not 5")
set(OUTBOARD_COMPACT "" CACHE STRING "1 for the smaller heap that searches its lists")
set(OUTBOARD_CARGO_DIR "${CMAKE_CURRENT_BINARY_DIR}/cargo" CACHE PATH "Where Cargo builds")
find_program(OUTBOARD_CARGO cargo HINTS "$ENV{HOME}/.cargo/bin" NO_CMAKE_FIND_ROOT_PATH REQUIRED)

set(arguments --quiet --locked --release --target-dir "${OUTBOARD_CARGO_DIR}")
if(OUTBOARD_RUST_TARGET)
  list(APPEND arguments --target ${OUTBOARD_RUST_TARGET})
elseif(CMAKE_CROSSCOMPILING)
  message(FATAL_ERROR "Set OUTBOARD_RUST_TARGET to Rust's name for the processor, such as thumbv7em-none-eabihf.")
endif()

set(environment "")
foreach(setting OUTBOARD_MANY OUTBOARD_FEW OUTBOARD_POOLS OUTBOARD_COMPACT)
  if("${${setting}}" STREQUAL "")
    list(APPEND environment --unset=${setting})
  else()
    list(APPEND environment ${setting}=${${setting}})
  endif()
endforeach()

# Cargo knows when the library is out of date, so it is asked at every build.
set(library "")
cmake_path(APPEND library "${OUTBOARD_CARGO_DIR}" ${OUTBOARD_RUST_TARGET} release liboutboard_firmware.a)
add_custom_target(outboard_firmware_cargo
  COMMAND "${CMAKE_COMMAND}" -E env ${environment} "${OUTBOARD_CARGO}" build ${arguments}
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
  BYPRODUCTS "${library}"
  VERBATIM)

# Rust's objects say that they need no executable stack, and GCC's for bare metal say nothing. GNU ld
# warns of that mix unless it is told.
add_library(outboard::firmware STATIC IMPORTED GLOBAL)
add_dependencies(outboard::firmware outboard_firmware_cargo)
set_target_properties(outboard::firmware PROPERTIES
  IMPORTED_LOCATION "${library}"
  INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_SOURCE_DIR}"
  INTERFACE_LINK_OPTIONS "LINKER:--gc-sections,-z,noexecstack")
