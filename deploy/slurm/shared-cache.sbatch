#!/usr/bin/env bash
#SBATCH --nodes=2
#SBATCH --exclusive
#
# Splits the download across the job's nodes, onto a shared file system, and then trains offline.
#
#   export SHARDFEED_SOURCE=c4 SHARDFEED_MAX_SHARDS=16 SHARDFEED_TOKENIZER=gpt2 SHARDFEED_CACHE_DIR=/shared/shardfeed
#   sbatch shared-cache.sbatch train.py --its --arguments
set -euo pipefail
: "${SHARDFEED_SOURCE:?name the dataset}" "${SHARDFEED_CACHE_DIR:?name a folder that all nodes share}"
each_node=(srun --ntasks="$SLURM_NNODES" --ntasks-per-node=1 --cpu-bind=none)
manifest=$PWD/shardfeed-$SLURM_JOB_ID.manifest.json
head_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

# A failure here ends the job with the prefetch's own exit code.
"${each_node[@]}" shardfeed prefetch --part auto
shardfeed prefetch --write-manifest "$manifest"

# Tables are not mapped across the network. `run` stages one copy for the node's ranks, and ends with them.
"${each_node[@]}" --kill-on-bad-exit shardfeed run "$manifest" --offline -- \
  torchrun --nnodes="$SLURM_NNODES" --nproc-per-node="${NPROC_PER_NODE:-auto}" \
  --rdzv-backend=c10d --rdzv-id="$SLURM_JOB_ID" --rdzv-endpoint="$head_node:29500" "$@"
