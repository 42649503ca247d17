#!/bin/bash
# Sourced by the tests that need packages of other Debian suites. They are unpacked and never
# installed, so the system stays as it is.

# Where the unpacked packages are kept from one run to the next.
toolchains=${TOOLCHAINS_DIR:-$(realpath -m "${CARGO_TARGET_DIR:-target}")/toolchains}

# Where this system gets Debian 12 from. It is asked of the sources alone, so no list need be fetched.
mirror() {
    # shellcheck disable=SC2016 # apt expands it.
    apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' 'Component: main' | sed -n 1p | grep . ||
        { echo "apt's sources name no mirror of Debian 12 (bookworm)" >&2 && return 1; }
}

# apt_of SUITE[:ARCHITECTURE] ARGUMENT...: apt-get, knowing only that suite.
apt_of() {
    local suite=${1%:*} architecture=amd64 state=$toolchains/apt/${1/:/-} from type
    [[ $1 == *:* ]] && architecture=${1#*:}
    local apt=(apt-get -qq "-oDir::Etc::SourceList=$state/sources.list" -oDir::Etc::SourceParts=/dev/null
        "-oDir::State::Lists=$state/lists" "-oDir::Cache=$state" -oDir::State::status=/dev/null -oAPT::Sandbox::User=root
        "-oAPT::Architecture=$architecture" "-oAPT::Architectures=$architecture" -oAcquire::Languages=none)
    # A suite that is not stable drops its old packages within days.
    if [[ -z $(find "$state/updated" -mmin -600 2>/dev/null) ]]; then
        from=$(mirror) && mkdir -p "$state/lists/partial" || return
        for type in deb deb-src; do
            echo "$type [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $from $suite main"
        done >"$state/sources.list"
        "${apt[@]}" --error-on=any update && touch "$state/updated" || return
    fi
    "${apt[@]}" "${@:2}"
}

# unpack NAME SUITE[:ARCHITECTURE] PACKAGE...: into $toolchains/NAME, unless they are there.
unpack() {
    local folder=$toolchains/$1 package
    [[ -e $folder/unpacked && $(<"$folder/unpacked") == "${*:2}" ]] && return
    rm -rf "$folder" && mkdir -p "$folder" && (cd "$folder" && apt_of "$2" download "${@:3}") || return
    for package in "$folder"/*.deb; do
        dpkg -x "$package" "$folder" && rm "$package" || return
    done
    echo "${*:2}" >"$folder/unpacked"
}

# system_of SUITE: prints the folder of that suite's C library and loader, which its programs need.
# Never put it on LD_LIBRARY_PATH: the system's own programs cannot run with it.
system_of() {
    local xml=libxml2
    [[ $1 == sid ]] && xml=libxml2-16
    unpack "system-$1" "$1" libc6 libstdc++6 libgcc-s1 libz3-4 $xml >&2 && echo "$toolchains/system-$1/usr/lib/x86_64-linux-gnu"
}

# relink SYSTEM RPATH FOLDER...: makes the programs in the folders start with the loader in SYSTEM.
relink() {
    local program
    while read -r program; do
        # Scripts and libraries have no loader.
        [[ $(patchelf --print-interpreter "$program" 2>/dev/null) == /lib64/* ]] || continue
        patchelf --set-interpreter "$1/ld-linux-x86-64.so.2" --force-rpath --set-rpath "$2" "$program" || return
    done < <(find "${@:3}" -type f -perm -u+x)
}
