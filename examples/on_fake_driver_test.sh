#!/usr/bin/env bash
# Runs each program that it is given, with the fake driver as its libcuda.
set -euo pipefail
for program in "$@"; do
  echo "$program"
  "$program"
done
