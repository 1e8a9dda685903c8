#!/usr/bin/env bash
# Uses what `./dev dist` made as its users would, outside the checkout, and runs the C++ tests where there is an
# emulator. usage: check_platforms.sh PLATFORM...
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
readonly checkout=$PWD dist=$PWD/build/dist work
trap 'rm -rf "$work"' EXIT

# Sets $tree, and puts the demo beside it.
unpack() {
  mkdir -p "$2"
  (cd "$2" && cmake -E tar xf "$dist"/kiln-*-"$1".*)
  tree=$(echo "$2"/kiln-*-"$1")
  cp -r examples/demo "$2"
}

# use_command FOLDER COMMAND...: the demo, which is in FOLDER as the command sees it, must keep PyTorch's accuracy.
use_command() {
  local demo=$1/demo
  "${@:2}" compile "$demo/model.onnx" --normalize 0to1 -o "$demo/net.kiln" &>/dev/null
  "${@:2}" compile "$demo/model.onnx" --normalize 0to1 --calibration "$demo/calibration" -o "$demo/net.kmodel" &>/dev/null
  for file in net.kiln net.kmodel; do
    "${@:2}" eval "$demo/$file" --data "$demo/test" --json | tee --append /dev/stderr |
      jq --exit-status --slurpfile pytorch "$checkout/examples/demo/pytorch_results.json" \
        '.top1 >= $pytorch[0].top1_of_test_folder' >/dev/null
  done
}

# run_tests PLATFORM
run_tests() {
  cmake --preset "$1" -D KILN_BUILD_TESTS=ON >/dev/null
  cmake --build "build/$1" --parallel "$(nproc)"
  ctest --test-dir "build/$1" --parallel "$(nproc)" --output-on-failure --no-tests=error --timeout 1800
}

# check_library FILE MOST_BYTES
check_library() {
  local size
  size=$(stat --dereference --format %s "$1")
  echo "${1##*/} has $size bytes, and may have $2."
  ((size < $2))
  readelf --dynamic "$1" | grep NEEDED | (! grep -vE '\[(libc|libm|libdl|librt|libpthread|ld-linux-[a-z0-9-]+)\.so')
  nm --dynamic --defined-only --extern-only --just-symbols "$1" | (! grep -viE '^kiln_')
}

linux-x86_64() {
  local root=$work/root enter=(chroot "$work/root")
  ((EUID == 0)) || enter=(unshare --map-root-user "${enter[@]}")
  unpack linux-x86_64 "$root"
  check_library "$tree/lib/libkiln.so" 8000000
  check_library "$tree/lib/libkiln-runtime.so" 2500000

  echo "== In a chroot that has only glibc 2.17"
  mkdir "$root/lib64"
  cp "$(x86_64-conda-linux-gnu-gcc -print-sysroot)"/lib64/{ld-linux-x86-64,lib{c,m,dl,rt,util,pthread}}.so.? "$root/lib64"
  use_command "" "${enter[@]}" "${tree#"$root"}/bin/kiln"
  read -ra flags < <(PKG_CONFIG_PATH=$tree/lib/pkgconfig pkg-config --cflags --libs kiln)
  x86_64-conda-linux-gnu-gcc examples/infer.c "${flags[@]}" -o "$root/infer"
  mkdir -p "$root$work" && ln -s / "$root$root" # The program looks for the library where it was linked.
  "${enter[@]}" /infer /demo/model.onnx

  echo "== The wheel, there"
  export CONDA_OVERRIDE_GLIBC=2.17
  micromamba create --quiet --yes --always-copy --prefix "$root/python" --channel conda-forge python=3.11 numpy pip
  "$root/python/bin/pip" install --quiet --no-deps --root-user-action ignore "$dist"/kiln-*.whl
  cp capi/python/example.py "$root"
  use_command "" "${enter[@]}" /python/bin/kiln
  "${enter[@]}" "$root/python/bin/python" /example.py /demo
  unset CONDA_OVERRIDE_GLIBC

  echo "== In a host whose own protobuf and Abseil are global"
  micromamba install --quiet --yes --prefix "$root/python" --channel conda-forge onnx
  "$root/python/bin/python" - "$root/example.py" "$root/demo" <<'END'
import os, runpy, sys
sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
import onnx
print(*{line.split("/")[-1].strip() for line in open("/proc/self/maps") if "libprotobuf" in line} or sys.exit("no protobuf"))
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
onnx.checker.check_model(sys.argv[1] + "/model.onnx")
END
}

linux-aarch64() {
  unpack linux-aarch64 "$work/arm"
  use_command "$work/arm" qemu-aarch64 -cpu cortex-a53 -L /usr/aarch64-linux-gnu "$tree/bin/kiln" # No dot product.
  KILN_TEST_DATA='' KILN_TEST_SCALE=0.1 run_tests linux-aarch64
}

windows-x86_64() {
  export WINEDEBUG=-all WINEPREFIX=$checkout/build/wine LC_ALL=C.UTF-8
  local folder="$work/模型 和 图片"
  unpack windows-x86_64 "$folder"
  # The linker must find no function that was compiled for AVX and could be taken for everyone's.
  llvm-nm-19 --demangle --defined-only --extern-only build/windows-x86_64/lib/kernels/CMakeFiles/*/isa/avx*.obj |
    grep ' T ' | (! grep -vE 'Ymm|Zmm')
  mkdir -p "$WINEPREFIX"
  # One server must outlast the build and the tests. If a test started it, ctest would wait for it to end.
  wineserver --kill || true
  wineserver --persistent
  trap 'rm -rf "$work" && wineserver --kill' EXIT
  wineboot --init
  (cd "$folder" && use_command "Z:${folder//\//\\}" wine "$tree/bin/kiln.exe")
  x86_64-w64-mingw32-gcc examples/infer.c -I "$tree/include" "$tree/lib/kiln.lib" -o "$tree/bin/infer.exe"
  (cd "$folder" && wine "$tree/bin/infer.exe" demo/model.onnx)
  run_tests windows-x86_64
}

# Built, not run: each file must be of its processor, and need only the system's library.
macos() {
  unpack "macos-$1" "$work/mac"
  for file in "$tree"/bin/kiln "$tree"/lib/libkiln.dylib "$tree"/lib/libkiln-runtime.dylib; do
    llvm-objdump-19 --macho --private-header "$file" | grep -qi " $1 "
    llvm-objdump-19 --macho --dylibs-used "$file" | tail -n +2 | (! grep -vE 'libSystem|@rpath/libkiln')
  done
  llvm-nm-19 --defined-only --extern-only --just-symbol-name "$tree/lib/libkiln.dylib" >"$work/exports"
  grep -x _kiln_compile_file "$work/exports"
  (! grep -E 'absl|protobuf|png_|jpeg_|WebP|inflate' "$work/exports")
}
macos-x86_64() { macos x86_64; }
macos-arm64() { macos arm64; }

wasm() {
  mkdir "$work/npm"
  cp capi/js/example.js capi/js/test/*.js "$work/npm"
  (
    cd "$work/npm"
    echo '{"type": "module"}' >package.json
    npm install --silent "$dist"/kiln-*.tgz
    node example.js "$checkout/examples/demo"
    KILN_CHECKOUT=$checkout node --test ./*.test.js
  )
  KILN_PAGE=$(echo "$dist"/kiln-*.html) KILN_COMMAND=$checkout/build/release/bin/kiln node --test examples/web/test/*.js
  [[ -n ${KILN_TEST_DATA:-} ]] || return 0
  npm install --silent --prefix bench --no-package-lock --ignore-scripts
  node bench/compare_web.js "$KILN_TEST_DATA/zoo"
}

for platform in "$@"; do
  echo "==== $platform"
  "$platform"
done
