#!/usr/bin/env bash
# Stands in for sbatch, squeue or scancel, by the name that it is called with. queue.CLUSTER lists a cluster's jobs, each
# of which runs as it is submitted and stays listed until it is cancelled, or is seen once while the file `drain` exists.
# Every cluster numbers its jobs from 1. Each call is noted in slurm.log.
set -eu
program=${0##*/} cluster=${SLURM_CLUSTERS:-} numbers=() dependency=
if [[ $program == sbatch ]]; then cluster=${cluster:-${SBATCH_CLUSTERS:-}}; fi
while (($#)); do
    case $1 in
    --clusters=*) cluster=${1#*=} ;;
    -M | --clusters) cluster=$2 && shift ;;
    -M*) cluster=${1#-M} ;;
    --dependency=*) dependency=${1#*=} ;;
    --partition=absent) echo "invalid partition" >&2 && exit 1 ;;
    --wrap) script=$2 && shift ;;
    [0-9]*) numbers+=("$1") ;;
    esac
    shift
done

case $program in
sbatch)
    # Of a list, the one with the fewest jobs so far.
    number=0 chosen=
    IFS=, read -ra offered <<<"${cluster:-home}"
    for name in "${offered[@]}"; do
        count=$(grep -c "^sbatch $name " slurm.log || true)
        if [[ -z $chosen ]] || ((count + 1 < number)); then chosen=$name number=$((count + 1)); fi
    done
    echo "sbatch $chosen $number $dependency" >>slurm.log
    echo "$number" >>"queue.$chosen"
    SLURM_ARRAY_TASK_ID=0 sh -c "$script" >>jobs.log 2>&1 || true
    echo "$number${cluster:+;$chosen}"
    ;;
squeue)
    echo "squeue ${cluster:=home}" >>slurm.log
    for name in ${cluster//,/ }; do
        if [[ $name != home ]]; then echo "CLUSTER: $name"; fi
        if [[ -z ${!SQUEUE_*} && -e queue.$name ]]; then cat "queue.$name"; fi
        if [[ -e drain ]]; then rm -f "queue.$name"; fi
    done
    ;;
scancel)
    echo "scancel ${cluster:=home} ${numbers[*]}" >>slurm.log
    if [[ -z ${!SCANCEL_*} ]]; then rm -f "queue.$cluster"; fi
    ;;
esac
