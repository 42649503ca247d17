# Two FreeRTOS tasks that share a device, for QEMU's mps2-an386.
#
#   cmake -S . -B build --toolchain clang.cmake -DFREERTOS_KERNEL_PATH=...
#   cmake --build build
#   qemu-system-arm -M mps2-an386 -nographic -semihosting -icount shift=0,sleep=off -kernel build/two_tasks
cmake_minimum_required(VERSION 3.21)
project(two_tasks LANGUAGES C)

set(OUTBOARD_RUST_TARGET thumbv7em-none-eabihf)
add_subdirectory(.. outboard)

if(NOT EXISTS "${FREERTOS_KERNEL_PATH}/tasks.c")
  message(FATAL_ERROR "Set FREERTOS_KERNEL_PATH to the folder of the FreeRTOS kernel, version 11.")
endif()
add_library(freertos_config INTERFACE)
target_include_directories(freertos_config INTERFACE . ../boards)
set(FREERTOS_PORT GCC_ARM_CM4F CACHE STRING "")
add_subdirectory("${FREERTOS_KERNEL_PATH}" freertos)

foreach(program two_tasks two_tasks_spinning)
  add_executable(${program} main.c accelerator.c ../boards/cortex_m.c)
  target_compile_options(${program} PRIVATE -Wall -Wextra -Werror -Wno-unused-parameter)
  target_link_options(${program} PRIVATE "-T${CMAKE_CURRENT_SOURCE_DIR}/../boards/cortex_m.ld")
  target_link_libraries(${program} PRIVATE outboard::firmware freertos_kernel)
endforeach()
# The control, which must hang.
target_compile_definitions(two_tasks_spinning PRIVATE SPINNING)
