#!/usr/bin/env bash
# Builds classify.cc for a Cortex-M4 with no operating system, and runs it under QEMU. usage: run.sh KILN FOLDER
set -euo pipefail
here=$(dirname "$0") kiln=$1 out=$2
demo=$here/../../demo
flags=(-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -O2 -Wall -Wextra -Werror -ffunction-sections)

mkdir -p "$out"
"$kiln" compile "$demo/model.onnx" --normalize 0to1 --calibration "$demo/calibration" --optimize memory -o "$out/fashion.cpp"
arm-none-eabi-gcc "${flags[@]}" -c "$here/startup.c" -o "$out/startup.o"
arm-none-eabi-g++ "${flags[@]}" -std=c++17 -fno-exceptions -fno-rtti -fno-threadsafe-statics -I "$out" \
  "$here/../classify.cc" "$out/fashion.cpp" "$out/startup.o" \
  --specs=rdimon.specs -T "$here/link.ld" -Wl,--gc-sections -o "$out/classify.elf"
arm-none-eabi-size "$out/classify.elf"
timeout 60 qemu-system-arm -M mps2-an386 -nographic -monitor none -semihosting -kernel "$out/classify.elf"
