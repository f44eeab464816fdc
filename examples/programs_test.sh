#!/usr/bin/env bash
# Runs the two example programs as a user would, with any GPU hidden.
set -euo pipefail
export CUDA_VISIBLE_DEVICES=

# expect STATUS PATTERN COMMAND...
expect() {
  local wanted=$1 pattern=$2 output status=0
  shift 2
  output=$("$@" 2>&1) || status=$?
  if [[ $status != "$wanted" || ! $output =~ $pattern ]]; then
    printf '%s\nexited with %s and printed\n%s\n' "$*" "$status" "$output"
    exit 1
  fi
}

expect 0 'launch on .*offset 4096, size 1024.*OK' examples/embed
expect 0 'No GPU: .*Running on system storage.*reference  matched' examples/demo --steps=20
expect 1 '^demo: .*(libcuda|CUDA)' examples/demo --backend=cuda
expect 1 '^demo: .*(libcuda|CUDA)' examples/demo --compare
expect 105 'steps: .* not in range' examples/demo --steps=0
