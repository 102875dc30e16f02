#!/usr/bin/env bash
# From the repository's root: sbatch src/training/launch/slurm.sh --recipe NAME --data_dir DIR --output_dir DIR
# A pre-empted job gets SIGTERM, writes a checkpoint, and resumes when it is queued again.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --requeue
set -euo pipefail
MAIN=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MAIN PROCESSES=$((SLURM_NNODES * SLURM_GPUS_ON_NODE))
srun bash -c 'exec accelerate launch --config_file src/training/launch/several-machines.yaml \
    --num_machines "$SLURM_NNODES" --num_processes "$PROCESSES" --machine_rank "$SLURM_NODEID" \
    --main_process_ip "$MAIN" train.py --resume "$@"' bash "$@"
