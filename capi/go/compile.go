package kiln

/*
#include <kiln.h>

kiln_error* go_kiln_compile(const char* path, const char* model, size_t size, const kiln_options* options,
                            uintptr_t job, _Bool has_samples, size_t sample_count, kiln_artifact** out_artifact);
kiln_error* go_kiln_sample_add(kiln_sample* sample, kiln_dtype dtype, const int64_t* shape, size_t rank,
                               const char* data, size_t size);
*/
import "C"

import (
	"context"
	"encoding/json"
	"runtime/cgo"
)

// Config says how to compile. Its zero value is for the CPU, in float.
// The callbacks are optional, and run on the goroutine that compiles.
type Config struct {
	// Options has the keys and values of a --config file.
	Options map[string]any
	// OnProgress is told the stage, and a fraction that rises to 1.
	OnProgress func(stage string, fraction float64)
	// OnDiagnostic is told each note and warning, and each reason for a failure.
	OnDiagnostic func(Diagnostic)
	// Sample gives a calibration sample: a tensor for each input.
	// It may be asked for an index again, and must then give the same sample.
	Sample      func(index int) ([]Tensor, error)
	SampleCount int
}

// Tensor is a slice, such as a []float32, with its shape.
type Tensor struct {
	Shape  []int64
	Values any
}

// Diagnostic is a message from the compiler.
type Diagnostic struct {
	Severity string `json:"severity"` // "note", "warning" or "error".
	Message  string `json:"message"`
	Node     string `json:"node"` // Its name in the model. Empty if the message is about no one node.
}

// CompileFile compiles an ONNX, TFLite or Caffe model, or a stage file onward. If ctx ends first, it gives ctx.Err().
func CompileFile(ctx context.Context, path string, config Config) (*Artifact, error) {
	text, err := cText(path)
	if err != nil {
		return nil, err
	}
	return (&job{ctx: ctx, Config: config}).run((*C.char)(first(text)), nil)
}

// Compile is CompileFile for a file's bytes.
func Compile(ctx context.Context, model []byte, config Config) (*Artifact, error) {
	return (&job{ctx: ctx, Config: config}).run(nil, model)
}

type job struct {
	Config
	ctx      context.Context
	err      error // Why a callback stopped the compile.
	panicked any
}

func (j *job) run(path *C.char, model []byte) (*Artifact, error) {
	var options *C.kiln_options
	if err := check(C.kiln_options_create(&options)); err != nil {
		return nil, err
	}
	defer C.kiln_options_destroy(options)
	if j.Options != nil {
		text, err := json.Marshal(j.Options)
		if err == nil {
			err = withText(string(text), func(text *C.char) *C.kiln_error {
				return C.kiln_options_set_json(options, text, nil)
			})
		}
		if err != nil {
			return nil, err
		}
	}

	id := cgo.NewHandle(j)
	defer id.Delete()
	var artifact *C.kiln_artifact
	err := check(C.go_kiln_compile(path, (*C.char)(first(model)), C.size_t(len(model)), options, C.uintptr_t(id),
		j.Sample != nil, C.size_t(j.SampleCount), &artifact))
	if j.panicked != nil {
		C.kiln_artifact_destroy(artifact)
		panic(j.panicked)
	}
	if err != nil && j.err != nil {
		return nil, j.err
	}
	if err != nil {
		return nil, err
	}
	return &Artifact{own(artifact, func(a *C.kiln_artifact) { C.kiln_artifact_destroy(a) })}, nil
}

// enter runs a callback, and tells C whether to stop. A panic must not unwind through C, so it is kept for later.
func enter(id C.uintptr_t, callback func(*job) error) (stop C.int) {
	j := cgo.Handle(id).Value().(*job)
	if j.err != nil || j.panicked != nil {
		return 1
	}
	defer func() {
		if j.panicked = recover(); j.err != nil || j.panicked != nil {
			stop = 1
		}
	}()
	j.err = callback(j)
	return 0
}

//export kilnOnProgress
func kilnOnProgress(id C.uintptr_t, stage *C.char, fraction C.double) {
	enter(id, func(j *job) error {
		if j.OnProgress != nil {
			j.OnProgress(C.GoString(stage), float64(fraction))
		}
		return nil
	})
}

//export kilnOnDiagnostic
func kilnOnDiagnostic(id C.uintptr_t, text *C.char) {
	enter(id, func(j *job) error {
		var diagnostic Diagnostic
		err := json.Unmarshal([]byte(C.GoString(text)), &diagnostic)
		if err == nil && j.OnDiagnostic != nil {
			j.OnDiagnostic(diagnostic)
		}
		return err
	})
}

//export kilnIsCancelled
func kilnIsCancelled(id C.uintptr_t) C.int {
	return enter(id, func(j *job) error { return j.ctx.Err() })
}

//export kilnReadSample
func kilnReadSample(id C.uintptr_t, index C.size_t, sample *C.kiln_sample) C.int {
	return enter(id, func(j *job) error {
		tensors, err := j.Sample(int(index))
		for i := 0; err == nil && i < len(tensors); i++ {
			var m memory
			if m, err = memoryOf(tensors[i].Values); err == nil {
				shape, rank := (*C.int64_t)(first(tensors[i].Shape)), C.size_t(len(tensors[i].Shape))
				err = check(C.go_kiln_sample_add(sample, C.kiln_dtype(m.dtype), shape, rank, (*C.char)(m.data), m.size))
			}
		}
		return err
	})
}
