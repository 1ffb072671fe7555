#!/usr/bin/env bash
#SBATCH --nodes=2
#SBATCH --exclusive
#
# node-local.sbatch inside a container, whose image has torch and the shardfeed package.
#
#   export SHARDFEED_SOURCE=c4 SHARDFEED_TOKENIZER=gpt2 SHARDFEED_CACHE_DIR=/scratch/shardfeed IMAGE=/shared/train.sqsh
#   sbatch pyxis.sbatch train.py --its --arguments
set -euo pipefail
: "${IMAGE:?name the image}" "${SHARDFEED_SOURCE:?name the dataset}" "${SHARDFEED_CACHE_DIR:?name a local folder}"
each_node=(srun --ntasks="$SLURM_NNODES" --ntasks-per-node=1 --cpu-bind=none)
head_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
SHARDFEED_PEER_TOKEN=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
export SHARDFEED_PEER_TOKEN SHARDFEED_PEERS=$SLURM_JOB_NODELIST SHARDFEED_LISTEN=${SHARDFEED_LISTEN:-7070}

"${each_node[@]}" mkdir -p "$SHARDFEED_CACHE_DIR"
"${each_node[@]}" --kill-on-bad-exit --container-image="$IMAGE" --container-workdir="$PWD" \
  --container-mounts="$SHARDFEED_CACHE_DIR:$SHARDFEED_CACHE_DIR,$PWD:$PWD" \
  shardfeed run -- \
  torchrun --nnodes="$SLURM_NNODES" --nproc-per-node="${NPROC_PER_NODE:-auto}" \
  --rdzv-backend=c10d --rdzv-id="$SLURM_JOB_ID" --rdzv-endpoint="$head_node:29500" "$@"
