#!/bin/bash
# Sourced after tests/debian.sh, to get a release of LLVM from the Debian suite that has it.
# shellcheck disable=SC2154 # tests/debian.sh sets `toolchains`.

# llvm_from_debian NAME RELEASE [PACKAGE...]: unpacks clang with its OpenMP libraries, and the packages,
# as NAME-RELEASE. Sets `root` to the release's own folder, and `system` to that of its C library.
llvm_from_debian() {
    local folder=$toolchains/$1-$2 suite=trixie runtime library
    case $2 in
    18 | 19) runtime=("libomp5-$2") ;;
    21) suite=trixie-backports runtime=(libomp5 liboffload-21 liboffload-21-dev) ;;
    22) runtime=(liboffload-22 liboffload-22-dev llvm-22) ;;
    23) suite=sid runtime=(libomp5 liboffload-23 liboffload-23-dev llvm-23) ;;
    *) echo "Debian has no LLVM $2" >&2 && return 2 ;;
    esac
    root=$folder/usr/lib/llvm-$2
    system=$(system_of "${suite%-backports}") || return
    unpack "$1-$2" "$suite" "clang-$2" "clang-tools-$2" "libclang-common-$2-dev" "libomp-$2-dev" "libclang-cpp$2" "libllvm$2" \
        "${runtime[@]}" "${@:3}" || return
    for library in "$system"/*.so.* "$folder"/usr/lib/x86_64-linux-gnu/*.so.*; do
        [[ -e $root/lib/${library##*/} ]] || ln -sf "$library" "$root/lib"
    done
    relink "$system" "$root/lib" "$root/bin/"
}
