package kiln_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"

	"kiln"
)

const (
	demo    = "../../examples/demo/"
	model   = demo + "model.onnx"
	picture = demo + "test/0/0019.png"
)

var background = context.Background()

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func compile(options map[string]any) *kiln.Artifact {
	return must(kiln.CompileFile(background, model, kiln.Config{Options: options}))
}

func expect(t *testing.T, err, kind error, part string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want %v with %q", err, kind, part)
	}
}

func TestGoroutinesShareASessionAndGetPyTorchsResults(t *testing.T) {
	var pytorch struct{ Example struct{ Logits []float64 } }
	if err := json.Unmarshal(must(os.ReadFile(demo+"pytorch_results.json")), &pytorch); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "net.kiln")
	if err := compile(map[string]any{"mean": []int{0}, "std": []int{255}}).Save(path); err != nil {
		t.Fatal(err)
	}
	program := must(kiln.LoadFile(path))
	want := kiln.TensorInfo{Name: "image", Shape: []int64{1, 1, 28, 28}, DType: kiln.Uint8, Layout: kiln.NCHW, Scale: 1}
	if !reflect.DeepEqual(program.Inputs()[0], want) {
		t.Errorf("the input is %+v", program.Inputs()[0])
	}
	session, dataset := must(program.NewSession(2)), must(program.OpenDataset(picture))
	program.Close()

	var group sync.WaitGroup
	for i := 0; i < 4; i++ {
		group.Add(1)
		go func() {
			defer group.Done()
			pixels, scores := make([]uint8, 784), make([]float32, 10)
			if err := dataset.Read(0, []any{pixels}); err != nil {
				t.Error(err)
			}
			if err := session.Run([]any{pixels}, []any{scores}); err != nil {
				t.Error(err)
			}
			for class, score := range scores {
				if math.Abs(float64(score)-pytorch.Example.Logits[class]) > 1e-3 {
					t.Errorf("class %d has %v", class, score)
				}
			}
		}()
	}
	group.Wait()
}

func TestMisuseIsAnError(t *testing.T) {
	program := must(compile(nil).Load())
	session := must(program.NewSession(1))
	inputs, outputs := []any{make([]float32, 784)}, []any{make([]float32, 10)}
	var info struct{ Steps []any }
	if err := json.Unmarshal(must(program.Describe()), &info); err != nil {
		t.Fatal(err)
	}
	if times := must(session.Profile(inputs, outputs)); len(times) != len(info.Steps) {
		t.Errorf("%d times for %d steps", len(times), len(info.Steps))
	}
	expect(t, session.Run([]any{make([]int32, 784)}, outputs), kiln.ErrUsage, "[]int32")
	expect(t, session.Run([]any{"text"}, outputs), kiln.ErrUsage, "string")
	expect(t, session.Run([]any{nil}, outputs), kiln.ErrUsage, "3136 bytes")
	expect(t, session.Run(inputs, nil), kiln.ErrUsage, "1 outputs")
	session.Close()
	session.Close()
	expect(t, session.Run(inputs, outputs), kiln.ErrUsage, "Close")
	_, err := kiln.LoadFile("absent")
	expect(t, err, kiln.ErrFile, "absent")
	_, err = kiln.LoadFile("a\x00b")
	expect(t, err, kiln.ErrUsage, "zero byte")

	var told []kiln.Diagnostic
	_, err = kiln.Compile(background, nil, kiln.Config{OnDiagnostic: func(d kiln.Diagnostic) { told = append(told, d) }})
	expect(t, err, kiln.ErrInvalid, "empty")
	if !reflect.DeepEqual(told, []kiln.Diagnostic{{Severity: "error", Message: err.Error()}}) {
		t.Errorf("it told %+v", told)
	}
}

func TestAStageFileCompilesOnwardAndCompares(t *testing.T) {
	stage := compile(map[string]any{"normalize": "0to1", "stop-after": "optimized"})
	whole := compile(map[string]any{"normalize": "0to1"})
	onward := must(kiln.Compile(background, must(stage.Bytes()), kiln.Config{}))
	if !bytes.Equal(must(onward.Bytes()), must(whole.Bytes())) {
		t.Error("the files differ")
	}
	if got := must(kiln.Compare(must(stage.Load()), must(whole.Load()), picture)); !bytes.Contains(got, []byte(`"layers"`)) {
		t.Errorf("the comparison is %s", got)
	}
	if !bytes.Contains(must(whole.Report("html")), []byte("</html>")) {
		t.Error("the report is not a page")
	}
}

func TestSamplesComeThroughACallbackWhoseErrorComesBack(t *testing.T) {
	config := kiln.Config{Options: map[string]any{"target": "k210"}, SampleCount: 4}
	config.Sample = func(index int) ([]kiln.Tensor, error) {
		values := make([]float32, 784)
		values[400+index] = 1
		return []kiln.Tensor{{Shape: []int64{1, 1, 28, 28}, Values: values}}, nil
	}
	if info := must(must(kiln.CompileFile(background, model, config)).Describe()); !bytes.Contains(info, []byte(`"kpu"`)) {
		t.Errorf("nothing runs on the KPU: %s", info)
	}
	config.Sample = func(int) ([]kiln.Tensor, error) { return nil, os.ErrPermission }
	_, err := kiln.CompileFile(background, model, config)
	expect(t, err, os.ErrPermission, "")
}

func TestACompileStopsWithItsContextAndOnAPanic(t *testing.T) {
	ctx, cancel := context.WithCancel(background)
	defer cancel()
	var stages []string
	_, err := kiln.CompileFile(ctx, model, kiln.Config{OnProgress: func(stage string, _ float64) {
		stages = append(stages, stage)
		cancel()
	}})
	if err != context.Canceled || !reflect.DeepEqual(stages, []string{"parsed"}) {
		t.Errorf("got %v after %v", err, stages)
	}

	defer func() {
		if got := recover(); got != "mine" {
			t.Errorf("recovered %v", got)
		}
	}()
	kiln.CompileFile(background, model, kiln.Config{OnProgress: func(string, float64) { panic("mine") }})
}

func TestSlicesMayLieBesidePointers(t *testing.T) {
	name := strings.Repeat("a", 2)
	holder := &struct {
		name   *string
		values [8][28 * 28]float32
		file   [1 << 18]byte
	}{name: &name}
	for i := range holder.values {
		for j := range holder.values[i] {
			holder.values[i][j] = float32((i+1)*j%29) / 29
		}
	}
	lend := func(file []byte) []byte { return holder.file[:copy(holder.file[:], file)] }
	artifact := must(kiln.Compile(background, lend(must(os.ReadFile(model))), kiln.Config{
		SampleCount: len(holder.values),
		Sample: func(index int) ([]kiln.Tensor, error) {
			return []kiln.Tensor{{Shape: []int64{1, 1, 28, 28}, Values: holder.values[index][:]}}, nil
		}}))
	if inputs := must(kiln.Load(lend(must(artifact.Bytes())))).Inputs(); inputs[0].Len() != 28*28 {
		t.Errorf("the input is %v", inputs[0])
	}
}

func TestStateIsSavedRestoredAndReset(t *testing.T) {
	options := map[string]any{"state": []string{"history=next_history", "memory=next_memory"}}
	artifact := must(kiln.CompileFile(background, "../../examples/wake_word/model.onnx", kiln.Config{Options: options}))
	session := must(must(artifact.Load()).NewSession(1))
	next := func(before error) float32 {
		frame, score := make([]float32, 320), make([]float32, 1)
		if before != nil || session.Run([]any{frame}, []any{score}) != nil {
			t.Fatal("a call failed", before)
		}
		return score[0]
	}
	first := next(nil)
	saved := must(session.SaveState())
	second := next(nil)
	if second == first || next(session.RestoreState(saved)) != second || next(session.ResetState()) != first {
		t.Error("the scores do not follow the state")
	}
	expect(t, session.RestoreState(saved[1:]), kiln.ErrUsage, "960 bytes")
}
