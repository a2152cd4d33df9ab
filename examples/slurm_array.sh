#!/bin/bash
#SBATCH --job-name=amxsmall
#SBATCH --array=0-15
#SBATCH --cpus-per-task=16
#SBATCH --hint=nomultithread
#SBATCH --mem-per-cpu=1G
#SBATCH --time=04:00:00
#SBATCH --requeue
#
# Sixteen jobs of sixteen cores, each on its own part of a corpus:
#
#     sbatch examples/slurm_array.sh MODEL corpus/ predictions/
#
# If some run out of time or fail, submit it again: finished shards end at once and the others resume.
set -euo pipefail

shards=16  # Not SLURM_ARRAY_TASK_COUNT, which changes when only some of the jobs are submitted again.

# Status 3 is a finished shard with rejected rows, which SLURM need not count as a failure.
amxsmall run "$1" "$2" -o "$3/" --shard "$SLURM_ARRAY_TASK_ID/$shards" || [ $? -eq 3 ]
