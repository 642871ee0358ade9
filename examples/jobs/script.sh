#!/bin/sh
# An ordinary batch script. It gives the same files with and without `--os debian-13`.
#SBATCH --job-name=words
#SBATCH --time=10
#SBATCH --output=%x.log
set -e

mkdir -p counts
for file in *.txt; do
    tr -cs '[:alpha:]' '\n' <"$file" | LC_ALL=C sort | uniq -c >"counts/${file%.txt}"
    echo "$SLURM_JOB_NAME: counted $file in $PWD"
done
