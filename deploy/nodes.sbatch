#!/usr/bin/env bash
# Runs `tally node` on every node of a Slurm job. It needs `tally` on PATH. The nodes share only OUT,
# which is s3://BUCKET/FOLDER or a folder.
#
#   sbatch --nodes=4 deploy/nodes.sbatch OUT JOB [FLAG]...
#   sbatch --nodes=4 deploy/nodes.sbatch OUT [FLAG]... -- PROGRAM...
#
#SBATCH --job-name=tally
#SBATCH --exclusive
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail

if [[ $# -lt 2 ]]; then
  echo "usage: sbatch nodes.sbatch OUT JOB [FLAG]..., or OUT [FLAG]... -- PROGRAM..." >&2
  exit 2
fi
out=$1
shift

# Each node unpacks the certificates from its environment, which only this user can read.
tls=$(mktemp -d)
trap 'rm -rf "$tls"' EXIT
tally certs "$tls" >/dev/null
TALLY_CERTIFICATES=$(tar -C "$tls" -cz . | base64)
export TALLY_CERTIFICATES
# shellcheck disable=SC2016 # The node's shell expands it.
on_a_node='tls=$(mktemp -d) && trap "rm -rf \"\$tls\"" EXIT &&
  base64 -d <<<"$TALLY_CERTIFICATES" | tar -C "$tls" -xz &&
  env -u TALLY_CERTIFICATES tally node --tls="$tls" "$@"'

steps=()
for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
  srun --overlap --whole --nodes=1 --ntasks=1 --nodelist="$node" \
    bash -c "$on_a_node" tally --out="$out" --advertise="$node" "$@" &
  steps+=($!)
done

# Two minutes before the time limit: take a checkpoint, and go back into the queue.
trap 'tally stop "$out" --tls="$tls" || true; scontrol requeue "$SLURM_JOB_ID"; exit' USR1

# Any node may be lost. One that exits with 0 has seen the job end.
status=1
for step in "${steps[@]}"; do
  if wait "$step"; then status=0; else status=$((status == 0 ? 0 : $?)); fi
done
exit "$status"
