#!/usr/bin/env bash
# Fuzzes Kiln's readers, as many at once as there are cores. usage: run.sh [SECONDS [READER...]]
# Each leaves its log, corpus and findings in build/fuzzing. A finding that is mended goes into findings/ beside this file.
set -euo pipefail
cd "$(dirname "$0")/../.."
export seconds=${1:-600} work=$PWD/build/fuzzing kiln=build/release/bin/kiln
readers=("${@:2}")
((${#readers[@]} > 0)) || readers=(onnx tflite caffe kiln kmodel stage config npy image)

if [[ ! -d $work/seeds ]]; then
  mkdir -p "$work/seeds"
  KILN_FUZZ_SEEDS=$work/seeds build/release/bin/kiln_tests '~[data]~[random]' >/dev/null
  for model in /usr/share/libonnx-testdata/data/node/*/model.onnx; do
    name=$(basename "$(dirname "$model")")
    cp "$model" "$work/seeds/$name"
    $kiln compile "$model" --stop-after parsed -o "$work/seeds/$name.json" &>/dev/null || continue
    $kiln compile "$model" -o "$work/seeds/$name.kiln" &>/dev/null || true
  done
  cp examples/detectors/*.json examples/demo/test/0/0019.png "$work/seeds"
fi

fuzz() {
  mkdir -p "$work/$1"
  KILN_FUZZ=$1 build/fuzz/bin/kiln_fuzz -max_total_time="$seconds" -max_len=30000 -timeout=60 -rss_limit_mb=4096 \
    -artifact_prefix="$work/$1-" "$work/$1" "$work/seeds" &>"$work/$1.log" && status=0 || status=1
  echo "$1: $(grep -E '^(Done|SUMMARY)' "$work/$1.log")"
  return $status
}
export -f fuzz
printf '%s\n' "${readers[@]}" | xargs -P "$(nproc)" -n 1 bash -c 'fuzz "$0"'
