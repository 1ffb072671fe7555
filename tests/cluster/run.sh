#!/usr/bin/env bash
# Installs what the cluster tests need, and runs them in namespaces of their own: the only network is loopback, and
# every process and mount ends with the run. It needs root. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."
tools=$PWD/build/cluster-tools
# Each line of packages.txt is `apt|conda PACKAGE PROGRAM`.
missing() {
  while read -r from package program; do
    if [ "$from" = "$1" ] && ! command -v "$program" >/dev/null; then echo "$package"; fi
  done <tests/cluster/packages.txt
}

if [ "$(id -u)" != 0 ]; then
  echo "the cluster tests mount file systems and switch users; run them as root" >&2
  exit 2
fi
export PATH=$PWD/.venv/bin:$PATH:/usr/sbin:/sbin:$tools/bin

mapfile -t from_apt < <(missing apt)
if [ "${#from_apt[@]}" -gt 0 ]; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${from_apt[@]}" >/dev/null
fi
mapfile -t from_conda < <(missing conda)
if [ "${#from_conda[@]}" -gt 0 ]; then
  if ! command -v micromamba >/dev/null; then
    echo "install micromamba, or put these conda-forge packages' programs on PATH: ${from_conda[*]}" >&2
    exit 2
  fi
  verb=create
  [ ! -d "$tools/conda-meta" ] || verb=install
  micromamba "$verb" --quiet --yes --prefix "$tools" --channel conda-forge "${from_conda[@]}"
fi

# The second address lets getaddrinfo work where there is only loopback.
exec unshare --net --pid --fork --kill-child --mount-proc bash -c '
  ip link set lo up && ip addr add 127.0.0.2/8 dev lo && pytest "$@"; exit' bash "${@:-tests/cluster}"
