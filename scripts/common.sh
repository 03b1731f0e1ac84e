# shellcheck shell=bash
# Shared by the scripts here: installs what is missing, and builds. Nothing in it writes to standard output.

root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)
deps=$root/.deps
jobs=${TUNEFORK_BUILD_JOBS:-$(nproc)}

say() {
    echo "${0##*/}: $*" >&2
}

# Ends with the status that `tune` gives for a fault in the environment.
give_up() {
    say "$@"
    exit 3
}

# Ends a check that has found a fault.
fail() {
    say "$@"
    exit 1
}

# Names in `scratch` a new folder, which goes when the script ends.
make_scratch() {
    scratch=$(realpath "$(mktemp -d)")
    trap 'rm -rf "$scratch"' EXIT
}

has() {
    command -v "$1" >/dev/null
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1 </dev/null) || {
        echo "$output" >&2
        return 1
    }
}

# need_packages PACKAGE:PROOF...: installs each Debian package whose proof, a header or a program, is not there.
need_packages() {
    local entry proof missing=() as_root=()
    for entry; do
        proof=${entry#*:}
        if [[ $proof == *.h ]]; then
            [[ -e /usr/include/$proof ]] || cc -E -include "$proof" -x c /dev/null &>/dev/null
        else
            has "$proof"
        fi || missing+=("${entry%%:*}")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    if has apt-get && { ((EUID == 0)) || has sudo; }; then
        say "installing ${missing[*]}"
        # One unreachable source fails the update, though the others may serve.
        quietly "${as_root[@]}" apt-get update || true
        quietly "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install -y --no-install-recommends "${missing[@]}" && return
    fi
    give_up "install these packages, or your system's equivalents, and run this again: ${missing[*]}"
}

# fetch_from_conda_forge FOLDER PACKAGE...: fails if there is no client, leaving no half-made folder.
fetch_from_conda_forge() {
    local folder=$1 client
    shift
    for client in micromamba mamba conda; do
        has "$client" || continue
        say "fetching $* from conda-forge into $folder"
        quietly "$client" create -y -p "$folder" --override-channels -c conda-forge "$@" && return
        rm -rf "$folder"
    done
    return 1
}

# Without a toolkit `tune` is still built, for the commands that compile nothing.
need_cuda() {
    local missing
    missing=$(cmake -DCUDA_ROOT="${CUDA_ROOT:-}" -P "$root/scripts/cmake/cuda.cmake")
    [[ $missing ]] || return 0
    say "no complete CUDA toolkit was found (missing: $missing)"
    if [[ -z ${CUDA_ROOT:-} ]] && fetch_from_conda_forge "$deps/cuda" 'cuda-version>=13,<14' cuda-nvrtc-dev \
        cuda-cupti-dev cuda-cudart-dev cuda-driver-dev cuda-crt-dev_linux-64 libcublas-dev 'libcudnn-dev>=9,<10'; then
        rm -f "$root"/build*/CMakeCache.txt
    else
        say "to compile and time kernels, install the CUDA toolkit (12.8 or later) and cuDNN 9 and set CUDA_HOME," \
            "or install micromamba and run this again"
    fi
}

# Results say so where it is missing, so failing to fetch it stops nothing.
need_sanitizer() {
    local folder
    for folder in "${CUDA_HOME:-/usr}" /usr/local/cuda "$deps/sanitizer"; do
        [[ ! -x $folder/bin/compute-sanitizer ]] || return 0
    done
    has compute-sanitizer || [[ ${TUNEFORK_SANITIZER:-} ]] ||
        fetch_from_conda_forge "$deps/sanitizer" 'cuda-version>=13,<14' cuda-sanitizer-api || true
}

# Sets TUNEFORK_PYTHON, unless it is set, to an interpreter that has PyTorch.
need_importer() {
    local python
    [[ ${TUNEFORK_PYTHON:-} ]] && return
    for python in python3 "$deps/torch/bin/python"; do
        if "$python" -c 'import importlib.util as it; exit(not it.find_spec("torch"))' 2>/dev/null; then
            export TUNEFORK_PYTHON=$python
            return
        fi
    done
    export TUNEFORK_PYTHON=$python
    fetch_from_conda_forge "$deps/torch" 'pytorch-cpu>=2.6' && return
    need_packages python3:python3
    python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv:ensurepip
    say "installing PyTorch into $deps/torch"
    quietly python3 -m venv "$deps/torch" && quietly "$python" -m pip install 'torch>=2.6' numpy && return
    rm -rf "$deps/torch"
    give_up "install PyTorch 2.6 or later, and name its interpreter in TUNEFORK_PYTHON"
}

need_build_tools() {
    need_packages gcc:cc libc6-dev:stdio.h make:make cmake:cmake liblua5.4-dev:lua5.4/lua.h \
        libcjson-dev:cjson/cJSON.h libxxhash-dev:xxhash.h zlib1g-dev:zlib.h "$@"
    need_cuda
}

need_test_tools() {
    need_build_tools libcmocka-dev:cmocka.h g++:c++
}

# configure FOLDER [OPTION...]: runs CMake again only when an option differs from the folder's. With the tests wherever
# cmocka is installed.
configure() {
    local folder=$1 tests=OFF option
    shift
    if cc -E -include cmocka.h -x c /dev/null &>/dev/null; then tests=ON; fi
    local options=("-DTUNEFORK_TESTS:BOOL=$tests" ${CUDA_ROOT:+"-DCUDA_ROOT:PATH=$CUDA_ROOT"} "$@")
    for option in "${options[@]}"; do
        if [[ -e $folder/cmake_install.cmake ]] && grep -qsxF -- "${option#-D}" "$folder/CMakeCache.txt"; then
            continue
        fi
        say "building in $folder"
        quietly cmake -S "$root" -B "$folder" "${options[@]}" || give_up "CMake could not configure the build"
        break
    done
}

# build FOLDER TARGET [OPTION...]. Runs that start together take turns.
build() {
    local folder=$1 target=$2
    shift 2
    mkdir -p "$folder"
    {
        flock 9
        configure "$folder" "$@"
        quietly cmake --build "$folder" --target "$target" --parallel "$jobs" || give_up "the build failed"
    } 9>"$folder/.lock"
}
