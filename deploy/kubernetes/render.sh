#!/usr/bin/env bash
# Prints tally.yaml, or with the argument `fetch` or `nodes`, the file of that name: the chart's
# defaults, less what the user brings. A test keeps them up to date.
set -euo pipefail
if [[ ${1:-} == fetch ]]; then
  parts=(--set fetch=true --show-only templates/fetch.yaml)
elif [[ ${1:-} == nodes ]]; then
  parts=(--set "out=s3://BUCKET/run,credentials=demo-s3" --show-only=templates/{workers,network-policy}.yaml)
else
  parts=(--show-only=templates/{servers,workers,network-policy}.yaml)
fi
echo "# Made by render.sh from the chart. docs/kubernetes.md says how to use it."
helm template demo "$(dirname "$0")/../helm/tally" --kube-version 1.29.0 \
  --set image=tally,job=unused,tls.existingSecret=demo-tally "${parts[@]}" | sed '/^# Source:/d; /^$/d'
