#!/bin/bash
# Trains on several nodes, and requeues itself at each time limit until the run is finished.
# Activate the virtual environment, then give the arguments of `sra-ffcv train`:
#
#   sbatch examples/slurm.sh imagenet-resnet50 --data data/imagenet --out runs/resnet50
#
#SBATCH --job-name=sra-ffcv
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=2
#SBATCH --cpus-per-task=24
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

set -eu

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
port=${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}

# How long torchrun lets its workers write their checkpoint.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=240

requeue() {
    scancel --signal=TERM "$SLURM_JOB_ID" # This reaches the job's steps, and not this script.
    wait
    scontrol requeue "$SLURM_JOB_ID"
    exit
}
trap requeue USR1
# On pre-emption SLURM signals the steps and requeues by itself. Leaving now would cut the checkpoint short.
trap wait TERM

# In the background, because bash runs no trap during a foreground command.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 \
    bash -c 'exec torchrun --node-rank "$SLURM_NODEID" "$@"' torchrun \
    --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "$SLURM_GPUS_ON_NODE" \
    --master-addr "$first_node" --master-port "$port" \
    -m sra_ffcv train "$@" &
wait $!
