#!/usr/bin/env bash
# Is one Kubernetes node, from the files in the working folder. Run it in mount, process and cgroup namespaces of its own.
set -euo pipefail
for folder in /run /var/lib /var/log /var/cache /opt; do mount -t tmpfs none "$folder"; done

# Mounted afresh, each hierarchy starts at the tests' own cgroup, so that the pods stay within its limits.
mapfile -t hierarchies < <(findmnt --raw --noheadings --types cgroup,cgroup2 --output TARGET,FSTYPE,FS-OPTIONS)
for line in "${hierarchies[@]}"; do
  read -r target kind options <<<"$line"
  umount "$target"
  mount -t "$kind" -o "$options" none "$target"
done

# The kubelet would set these for the whole machine. It is shown the values that it wants instead.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  shown=$(mktemp -p /run)
  echo "${setting#*=}" >"$shown"
  [ ! -e "/proc/sys/${setting%=*}" ] || mount --bind "$shown" "/proc/sys/${setting%=*}"
done

containerd --config containerd.toml &
ctr --address containerd.sock --namespace k8s.io images import images.tar
kubelet --config kubelet.json --kubeconfig "$1" --hostname-override node --root-dir "$PWD/kubelet" &
trap 'find /sys/fs/cgroup -depth -type d -path "*/k8s.io*" -delete; exit' TERM
wait -n
