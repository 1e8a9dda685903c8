#!/usr/bin/env bash
# Builds the firmware against an installed Kiln, and runs it under QEMU. usage: run.sh PREFIX FOLDER
set -euo pipefail
here=$(realpath "$(dirname "$0")") prefix=$(realpath "$1") out=$2

cmake -S "$here" -B "$out" -G Ninja --toolchain "$here/cortex-m4.cmake" -D CMAKE_BUILD_TYPE=MinSizeRel \
  -D CMAKE_PREFIX_PATH="$prefix" -D CMAKE_COMPILE_WARNING_AS_ERROR=ON
cmake --build "$out"
arm-none-eabi-size -A "$out/firmware" | grep -E '^\.(text|fast_code|weights|arena) '
timeout 60 qemu-system-arm -M mps2-an386 -nographic -monitor none -semihosting -icount shift=0 -kernel "$out/firmware"
