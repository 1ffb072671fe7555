#!/usr/bin/env bash
#SBATCH --nodes=2
#SBATCH --exclusive
#
# Each node keeps the dataset on its own disk. The nodes get files from each other, so the origin sends each once.
#
#   export SHARDFEED_SOURCE=c4 SHARDFEED_MAX_SHARDS=16 SHARDFEED_TOKENIZER=gpt2 SHARDFEED_CACHE_DIR=/scratch/shardfeed
#   sbatch node-local.sbatch train.py --its --arguments
set -euo pipefail
: "${SHARDFEED_SOURCE:?name the dataset}" "${SHARDFEED_CACHE_DIR:?name a local folder}"
head_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
SHARDFEED_PEER_TOKEN=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
export SHARDFEED_PEER_TOKEN SHARDFEED_PEERS=$SLURM_JOB_NODELIST SHARDFEED_LISTEN=${SHARDFEED_LISTEN:-7070}

# When one node fails, srun kills the others and reports their signal. So the failed node leaves its code here.
export FAILURE=$PWD/shardfeed-$SLURM_JOB_ID.failure
trap 'rm -f "$FAILURE"' EXIT
# shellcheck disable=SC2016
keep_code=(bash -c '"$@" || { code=$?; (set -C; echo $code >"$FAILURE") 2>/dev/null; exit $code; }' bash)

srun --ntasks="$SLURM_NNODES" --ntasks-per-node=1 --cpu-bind=none --kill-on-bad-exit "${keep_code[@]}" \
  shardfeed run -- \
  torchrun --nnodes="$SLURM_NNODES" --nproc-per-node="${NPROC_PER_NODE:-auto}" \
  --rdzv-backend=c10d --rdzv-id="$SLURM_JOB_ID" --rdzv-endpoint="$head_node:29500" "$@" ||
  exit "$(cat "$FAILURE" 2>/dev/null || echo 1)"
