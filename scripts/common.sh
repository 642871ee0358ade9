# shellcheck shell=bash
# Sourced by the other scripts. Changes to the top of the checkout.

set -euo pipefail

# Paths that the caller gave are relative to the caller's directory.
for variable in CARGO_TARGET_DIR TOPCLUSTER_CACHE TOPCLUSTER_{CORPUS,RELEASED,SELINUX}; do
    if [[ -n ${!variable:-} ]]; then
        export "$variable=$(realpath --canonicalize-missing -- "${!variable}")"
    fi
done
cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.."

# A shell that was open while rustup ran does not have cargo on its path yet.
PATH=$PATH:${CARGO_HOME:-${HOME:-}/.cargo}/bin

say() {
    printf '\n==> %s\n' "$*" >&2
}

fail() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo -- "$@"
    else
        fail "this step needs root, and there is no sudo: $*"
    fi
}

# The machine's release, such as 12. Nothing if it is not Debian.
debian_release() {
    # shellcheck source=/dev/null
    (source /etc/os-release && [[ $ID == debian ]] && echo "${VERSION_ID:-}") || true
}
