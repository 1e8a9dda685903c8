#!/usr/bin/env bash
# Compiles and runs the demo model with each way of getting Kiln, outside the checkout. Git gives the last commit.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
readonly checkout=$PWD work
trap 'rm -rf "$work"' EXIT
as_root=()
((EUID == 0)) || as_root=(sudo)

cpack --config build/release/CPackConfig.cmake -B "$work" >/dev/null
cp -r examples/demo examples/infer.c capi/python/example.py "$work"
cd "$work"

# use PREFIX
use() {
  "$1/bin/kiln" compile demo/model.onnx --normalize 0to1 -o net.kiln &>/dev/null
  "$1/bin/kiln" eval net.kiln --data demo/test
  local -x PKG_CONFIG_PATH
  PKG_CONFIG_PATH=$(dirname "$(find "$1"/lib* -name kiln.pc)")
  read -ra flags < <(pkg-config --cflags --libs kiln)
  cc infer.c "${flags[@]}" -o infer
  ./infer demo/model.onnx
}

echo "== The tarball, moved"
tar -xf kiln-*.tar.gz
mv kiln-*/ moved
use "$work/moved"

# use_crate NAME: a program that depends on the crate, run without cargo's own search path.
use_crate() {
  cargo new --quiet --vcs none "$1"
  echo "kiln = { path = \"$checkout/capi/rust\" }" >>"$1/Cargo.toml"
  cp "$checkout/capi/rust/examples/classify.rs" "$1/src/main.rs"
  sed -n '/^```rust/,/^```$/p' "$checkout/docs/embedding.md" | grep -v '^```' >"$1/build.rs"
  cargo build --quiet --manifest-path "$1/Cargo.toml"
  "$1/target/debug/$1" demo
}

echo "== Rust, with the tarball"
PKG_CONFIG_PATH=$(dirname "$(find "$work/moved" -name kiln.pc)") use_crate installed

echo "== The .deb"
"${as_root[@]}" dpkg --install kiln_*.deb >/dev/null
use /usr
"${as_root[@]}" dpkg --purge kiln >/dev/null

export CMAKE_GENERATOR=Ninja
CMAKE_BUILD_PARALLEL_LEVEL=$(nproc)
export CMAKE_BUILD_PARALLEL_LEVEL

echo "== FetchContent"
cat >CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.25)
project(Parent C CXX)
include(FetchContent)
FetchContent_Declare(Kiln GIT_REPOSITORY file://$checkout GIT_TAG $(git -C "$checkout" rev-parse HEAD))
FetchContent_MakeAvailable(Kiln)
if(CMAKE_BUILD_TYPE OR CMAKE_CXX_STANDARD OR CMAKE_PROJECT_VERSION OR TARGET kiln_tests)
  message(FATAL_ERROR "Kiln changed its parent")
endif()
add_executable(infer infer.c)
target_link_libraries(infer PRIVATE kiln::shared)
END
cmake -S . -B parent >/dev/null
cmake --build parent | tail -n 1
parent/infer demo/model.onnx

echo "== pip"
python3 -m venv venv
venv/bin/pip install --quiet "git+file://$checkout"
venv/bin/python example.py demo
venv/bin/kiln --version

echo "== Rust, with no Kiln installed"
use_crate alone
