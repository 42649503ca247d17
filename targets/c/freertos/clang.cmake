# A toolchain file for a Cortex-M4F, with Debian's clang-22, lld-22 and libnewlib-dev. Only the C
# library's headers are used: Outboard's archive has memcpy and the like for programs that lack them.
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR arm)
set(CMAKE_C_COMPILER clang-22)
set(CMAKE_C_COMPILER_TARGET thumbv7em-none-eabihf)
set(CMAKE_C_FLAGS_INIT "-mcpu=cortex-m4 -Os -ffreestanding -ffunction-sections -isystem /usr/include/newlib")
set(CMAKE_EXE_LINKER_FLAGS_INIT "-nostdlib --ld-path=ld.lld-22")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
