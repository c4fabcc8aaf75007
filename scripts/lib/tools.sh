# shellcheck shell=bash
# Finds or installs the programs that tests need. Each function fails if its program is not to be had.

tools=${XDG_CACHE_HOME:-$HOME/.cache}/gobblin-otel
skipped=()

# skip WHAT: notes that WHAT goes untested, which CI does not allow.
skip() {
    if [[ ${CI:-} == true ]]; then
        echo "cannot get what is needed for: $1" >&2
        exit 1
    fi
    skipped+=("$1")
}

# from_debian PROGRAM PACKAGE...: installs the packages unless PROGRAM, a command or a glob, exists.
from_debian() {
    local program=$1 as_root=()
    shift
    if command -v "$program" >/dev/null || compgen -G "$program" >/dev/null; then return; fi
    command -v apt-get >/dev/null || return
    ((EUID == 0)) || as_root=(sudo -n)
    echo "installing $*" >&2
    if [[ -z ${apt_is_fresh:-} ]]; then
        "${as_root[@]}" apt-get update -qq >&2 || return
        apt_is_fresh=1
    fi
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# from_debian_13 PACKAGE: prints the path of the package's program, which it unpacks and does not install.
from_debian_13() {
    local prefix=$tools/$1
    local program=$prefix/usr/bin/$1
    if [[ ! -x $program ]]; then
        command -v apt-get >/dev/null || return
        echo "unpacking $1" >&2
        mkdir -p "$prefix/apt/lists/partial"
        echo 'deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian trixie main' >"$prefix/apt/list"
        local apt=(apt-get -qq -o "Dir::Etc::SourceList=$prefix/apt/list" -o Dir::Etc::SourceParts=/dev/null
            -o "Dir::State::Lists=$prefix/apt/lists" -o "Dir::Cache=$prefix/apt" -o "APT::Sandbox::User=$(id -un)")
        (cd "$prefix/apt" && "${apt[@]}" update && "${apt[@]}" download "$1" && dpkg-deb -x "$1"_*.deb "$prefix") >&2 || return
        rm -rf "$prefix/apt"
    fi
    echo "$program"
}

# from_conda PACKAGE [PROGRAM]: prints the program's path, after installing it from conda-forge if need be.
from_conda() {
    local prefix=$tools/${1%%[=<>]*}
    local program=$prefix/bin/${2:-${1%%[=<>]*}}
    if [[ ! -x $program ]]; then
        command -v micromamba >/dev/null || return
        echo "installing $1" >&2
        micromamba create -y -q -p "$prefix" -c conda-forge "$1" >&2 || return
    fi
    echo "$program"
}

# from_pypi NAME PACKAGE...: prints the path of a Python that has the packages.
from_pypi() {
    local prefix=$tools/$1
    shift
    if [[ ! -f $prefix/installed ]]; then
        echo "installing $*" >&2
        python3 -m venv "$prefix" >&2 || { from_debian '/usr/lib/python3*/ensurepip' python3-venv && python3 -m venv "$prefix" >&2; } || return
        "$prefix/bin/pip" install -q --disable-pip-version-check "$@" >&2 || return
        touch "$prefix/installed"
    fi
    echo "$prefix/bin/python"
}

# from_npm NAME PACKAGE...: prints the folder that has the packages' programs.
from_npm() {
    local prefix=$tools/$1
    shift
    if [[ ! -f $prefix/installed ]]; then
        from_debian npm npm || return
        echo "installing $*" >&2
        npm install --silent --no-audit --no-fund --prefix "$prefix" "$@" >&2 || return
        touch "$prefix/installed"
    fi
    echo "$prefix/node_modules/.bin"
}
