# Builds and tests Kiln with each desktop's own compiler. Everything else that must pass is in .ci/run.
name: native

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2022]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - name: Configure
        run: cmake -S . -B build -D CMAKE_BUILD_TYPE=Release -D KILN_BUILD_DEPENDENCIES=all -D KILN_BUILD_BENCHMARKS=OFF
      - name: Build
        run: cmake --build build --config Release --parallel 3
      - name: Test
        run: ctest --test-dir build --build-config Release --parallel 3 --output-on-failure --no-tests=error
      - name: Install, and compile the demo
        shell: bash
        run: |
          cmake --install build --config Release --prefix installed
          installed/bin/kiln compile examples/demo/model.onnx --normalize 0to1 -o demo.kiln
          installed/bin/kiln eval demo.kiln --data examples/demo/test
