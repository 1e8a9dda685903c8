// Classify quantises the demo model for the K210, and classifies its test pictures in the simulator.
//
//	go run ./examples/classify ../../examples/demo
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"

	"kiln"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: classify DEMO_FOLDER")
	}
	demo := os.Args[1]
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	artifact := must(kiln.CompileFile(ctx, filepath.Join(demo, "model.onnx"), kiln.Config{
		Options:      map[string]any{"target": "k210", "normalize": "0to1", "calibration": filepath.Join(demo, "calibration")},
		OnDiagnostic: func(d kiln.Diagnostic) { log.Printf("%s: %s", d.Severity, d.Message) },
	}))
	defer artifact.Close()
	program := must(artifact.Load())
	defer program.Close()
	session := must(program.NewSession(1))
	defer session.Close()
	pictures := must(program.OpenDataset(filepath.Join(demo, "test")))
	defer pictures.Close()

	pixels, scores := make([]uint8, program.Inputs()[0].Len()), make([]float32, program.Outputs()[0].Len())
	right := 0
	for index, label := range must(pictures.Labels("")) {
		if err := pictures.Read(index, []any{pixels}); err != nil {
			log.Fatal(err)
		}
		if err := session.Run([]any{pixels}, []any{scores}); err != nil {
			log.Fatal(err)
		}
		guess := 0
		for class, score := range scores {
			if score > scores[guess] {
				guess = class
			}
		}
		if guess == int(label) {
			right++
		}
	}
	fmt.Printf("%d of %d right\n", right, pictures.Len())
}
