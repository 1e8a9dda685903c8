#!/usr/bin/env bash
# Checks the shared libraries, and compares the C ABI with its baseline. usage: check_abi.sh [update]
set -euo pipefail
cd "$(dirname "$0")/.."
readonly libraries=build/release/lib work=build/abi baseline=capi/libkiln.abi
mkdir -p $work

exported=$(nm --dynamic --defined-only --just-symbols $libraries/libkiln.so | grep -v '^KILN_')
if grep -v '^kiln_.*@@KILN_' <<<"$exported"; then
  echo "libkiln.so must export only versioned kiln_* symbols." >&2
  exit 1
fi
readelf --dynamic $libraries/libkiln-runtime.so | (! grep protobuf)
strip -o $work/stripped.so $libraries/libkiln-runtime.so
size=$(stat --format %s $work/stripped.so)
echo "Stripped, libkiln-runtime.so has $size bytes. It must have under 1750000."
((size < 1750000))

# The ABI is what a C compiler sees: the header's prototypes for the library's symbols. So this describes an empty C
# library made of those two, which no C++ type or library version enters.
{
  echo '#include <kiln.h>'
  cc -E -P capi/include/kiln.h | tr -s '\n ;' '  \n' | grep -wFf <(cut -d@ -f1 <<<"$exported") | sed 's/$/ {}/'
} >$work/kiln.c
cc -g -w -shared -fPIC -fdebug-prefix-map="$PWD"=. -I capi/include $work/kiln.c -o $work/libkiln.so \
  -Wl,--version-script=capi/exports.map,-soname,"$(objdump -p $libraries/libkiln.so | awk '/SONAME/ {print $2}')"
abidw --no-architecture --no-corpus-path --no-comp-dir-path --no-show-locs --no-elf-needed --type-id-style hash \
  --out-file $work/libkiln.abi $work/libkiln.so
[[ ${1:-} != update ]] || cp $work/libkiln.abi $baseline
abidiff --no-added-syms $baseline $work/libkiln.abi
echo "The ABI has all that $baseline records."
