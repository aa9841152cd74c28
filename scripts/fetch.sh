# shellcheck shell=bash
# Functions that fetch missing tools. Sourced from the repository's root.

# need_debian PACKAGE:FILE... installs each package whose file, or command on PATH, is missing.
need_debian() {
    local pair missing=() sudo=()
    for pair in "$@"; do
        [[ -e ${pair#*:} ]] || command -v "${pair#*:}" >/dev/null || missing+=("${pair%%:*}")
    done
    ((${#missing[@]})) || return 0
    if ! command -v apt-get >/dev/null; then
        echo "Install what Debian calls ${missing[*]}, and run this again." >&2
        return 1
    fi
    echo "Installing ${missing[*]}"
    ((EUID == 0)) || sudo=(sudo)
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
}

# need_pypi NAME BIN REQUIREMENT... installs the requirements into target/tools/NAME, and puts its folder BIN on PATH.
need_pypi() {
    local folder=$PWD/target/tools/$1 bin=$2
    shift 2
    if [[ $(cat "$folder/installed" 2>/dev/null) != "$*" ]]; then
        python3 -m pip --version >/dev/null 2>&1 || need_debian python3-pip:/usr/bin/pip3
        echo "Installing $* into $folder"
        rm -rf "$folder"
        python3 -m pip install --quiet --disable-pip-version-check --root-user-action=ignore --target "$folder" "$@"
        echo "$*" >"$folder/installed"
    fi
    export PATH=$folder/$bin:$PATH PYTHONPATH=$folder${PYTHONPATH:+:$PYTHONPATH}
}

need_maturin() {
    need_pypi maturin bin maturin==1.16.0
}
