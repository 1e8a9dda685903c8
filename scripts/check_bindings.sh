#!/usr/bin/env bash
# Lints and tests each binding against an installed build, and runs its example. usage: check_bindings.sh VENV
set -euo pipefail
cd "$(dirname "$0")/.."
readonly python=$1/bin/python prefix=$PWD/build/prefix demo=$PWD/examples/demo

cmake --install build/release --prefix "$prefix" >/dev/null
library=$(find "$prefix" -name libkiln.so)
export KILN_LIBRARY=$library PKG_CONFIG_PATH=${library%/*}/pkgconfig
export PATH=$prefix/bin:$PATH PYTHONPATH=$PWD/capi/python CARGO_TARGET_DIR=$PWD/build/rust GOCACHE=$PWD/build/go

"$python" -m pytest --quiet capi/python/tests tests/python
"$python" capi/python/example.py "$demo"

cd capi/rust
cargo fmt --check
cargo clippy --quiet --all-targets -- --deny warnings
cargo test --quiet
cargo run --quiet --example classify -- "$demo"

cd ../go
gofmt -d . | (! grep .)
go vet ./...
go test -count=1 ./...
go run -buildvcs=false ./examples/classify "$demo"
