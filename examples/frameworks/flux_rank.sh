#!/usr/bin/env bash
# Runs a task of `flux run` with the variables that torch.distributed needs, which Flux does not set.
#
#   MASTER_ADDR=first-node flux run -N 2 -n 16 bash flux_rank.sh python train.py
set -euo pipefail
export RANK=$FLUX_TASK_RANK WORLD_SIZE=$FLUX_JOB_SIZE LOCAL_RANK=$FLUX_TASK_LOCAL_ID
export LOCAL_WORLD_SIZE=$((FLUX_JOB_SIZE / FLUX_JOB_NNODES))
# The default is the first pod of a TrainJob.
export MASTER_ADDR=${MASTER_ADDR:-$SHARDFEED_JOB-node-0-0.$SHARDFEED_JOB} MASTER_PORT=${MASTER_PORT:-29500}
exec "$@"
