package kiln

// #include <kiln.h>
import "C"

import "encoding/json"

// Artifact is what a compile gives.
type Artifact struct {
	handle *handle[*C.kiln_artifact]
}

// Close frees the artifact.
func (a *Artifact) Close() error { return a.handle.close() }

// Bytes gives a copy of the compiled file.
func (a *Artifact) Bytes() (file []byte, err error) {
	err = a.handle.shared(func(a *C.kiln_artifact) error {
		file = copyOf(C.kiln_artifact_get_data(a), C.kiln_artifact_get_size(a))
		return nil
	})
	return file, err
}

// Companions gives the files that go beside it by suffix, such as the ".h" of generated source.
func (a *Artifact) Companions() (map[string][]byte, error) {
	files := map[string][]byte{}
	return files, a.handle.shared(func(a *C.kiln_artifact) error {
		file := C.kiln_companion{struct_size: C.sizeof_kiln_companion}
		for i := C.size_t(0); i < C.kiln_artifact_get_companion_count(a); i++ {
			if err := check(C.kiln_artifact_get_companion(a, i, &file)); err != nil {
				return err
			}
			files[C.GoString(file.suffix)] = copyOf(file.data, file.size)
		}
		return nil
	})
}

// Save writes the file and its companions, all or none.
func (a *Artifact) Save(path string) error {
	return a.handle.shared(func(a *C.kiln_artifact) error {
		return withText(path, func(path *C.char) *C.kiln_error { return C.kiln_artifact_save(a, path) })
	})
}

// Load makes it ready to run.
func (a *Artifact) Load() (*Program, error) {
	var program *C.kiln_program
	err := a.handle.shared(func(a *C.kiln_artifact) error {
		return check(C.kiln_program_load_memory(C.kiln_artifact_get_data(a), C.kiln_artifact_get_size(a), &program))
	})
	return newProgram(program, err)
}

// Describe gives what `kiln info --json` prints.
func (a *Artifact) Describe() (json.RawMessage, error) {
	return a.handle.text(func(a *C.kiln_artifact, out **C.char) *C.kiln_error { return C.kiln_artifact_describe(a, out) })
}

// Report gives what `kiln compile --report` writes. The format is "html" or "json".
func (a *Artifact) Report(format string) ([]byte, error) {
	name, err := cText(format)
	if err != nil {
		return nil, err
	}
	return a.handle.text(func(a *C.kiln_artifact, out **C.char) *C.kiln_error {
		return C.kiln_artifact_report(a, (*C.char)(first(name)), out)
	})
}
