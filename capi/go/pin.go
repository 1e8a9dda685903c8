//go:build go1.21

package kiln

import "runtime"

type pinner = runtime.Pinner
