package kiln

/*
#include <kiln.h>

kiln_error* go_kiln_load(const char* file, size_t size, kiln_program** out_program);
*/
import "C"

import (
	"encoding/json"
	"time"
	"unsafe"
)

// Program is a .kiln file, a kmodel or a stage file. Its sessions and data sets outlive its Close.
type Program struct {
	handle          *handle[*C.kiln_program]
	inputs, outputs []TensorInfo
	steps           int
	stateSize       C.size_t
}

// LoadFile loads a file.
func LoadFile(path string) (*Program, error) {
	var program *C.kiln_program
	err := withText(path, func(path *C.char) *C.kiln_error { return C.kiln_program_load_file(path, &program) })
	return newProgram(program, err)
}

// Load loads a copy of a file's bytes.
func Load(file []byte) (*Program, error) {
	var program *C.kiln_program
	err := check(C.go_kiln_load((*C.char)(first(file)), C.size_t(len(file)), &program))
	return newProgram(program, err)
}

func newProgram(program *C.kiln_program, err error) (*Program, error) {
	if err != nil {
		return nil, err
	}
	p := &Program{steps: int(C.kiln_program_get_step_count(program)), stateSize: C.kiln_program_get_state_size(program)}
	info := C.kiln_tensor_info{struct_size: C.sizeof_kiln_tensor_info}
	for i := C.size_t(0); err == nil && i < C.kiln_program_get_input_count(program); i++ {
		err = check(C.kiln_program_get_input(program, i, &info))
		p.inputs = append(p.inputs, tensorInfo(&info))
	}
	for i := C.size_t(0); err == nil && i < C.kiln_program_get_output_count(program); i++ {
		err = check(C.kiln_program_get_output(program, i, &info))
		p.outputs = append(p.outputs, tensorInfo(&info))
	}
	p.handle = own(program, func(program *C.kiln_program) { C.kiln_program_destroy(program) })
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Close frees the program.
func (p *Program) Close() error { return p.handle.close() }

// Inputs are in the order that a session takes them. The caller must not change them.
func (p *Program) Inputs() []TensorInfo { return p.inputs }

// Outputs are in the order that a session gives them. The caller must not change them.
func (p *Program) Outputs() []TensorInfo { return p.outputs }

// Describe gives what `kiln info --json` prints.
func (p *Program) Describe() (json.RawMessage, error) {
	return p.handle.text(func(p *C.kiln_program, out **C.char) *C.kiln_error { return C.kiln_program_describe(p, out) })
}

// Specialize gives the same network with a size for each of the "dimensions" that it describes. It shares this one's
// weights.
func (p *Program) Specialize(sizes ...int64) (*Program, error) {
	var first *C.int64_t
	if len(sizes) > 0 {
		first = (*C.int64_t)(&sizes[0])
	}
	var program *C.kiln_program
	err := p.handle.shared(func(p *C.kiln_program) error {
		return check(C.kiln_program_specialize(p, first, C.size_t(len(sizes)), &program))
	})
	return newProgram(program, err)
}

// Session is the working memory for runs of a program, and its state. Its runs take turns, so make one for each
// goroutine.
type Session struct {
	handle  *handle[*C.kiln_session]
	program *Program
	pins    pinner
}

// NewSession makes a session that shares the larger steps of each run among that many threads.
func (p *Program) NewSession(threads int) (*Session, error) {
	var session *C.kiln_session
	err := p.handle.shared(func(p *C.kiln_program) error { return check(C.kiln_session_create(p, &session)) })
	if err == nil && threads != 1 {
		var pool *C.kiln_thread_pool
		if err = check(C.kiln_thread_pool_create(C.size_t(threads), &pool)); err == nil {
			err = check(C.kiln_session_set_thread_pool(session, pool))
			C.kiln_thread_pool_destroy(pool)
		}
	}
	if err != nil {
		C.kiln_session_destroy(session)
		return nil, err
	}
	return &Session{handle: own(session, func(s *C.kiln_session) { C.kiln_session_destroy(s) }), program: p}, nil
}

// Close frees the session.
func (s *Session) Close() error { return s.handle.close() }

// Run takes a slice for each input and output, such as a []float32, of exactly the tensor's length.
// An input that has a default may be nil, or left off the end.
func (s *Session) Run(inputs, outputs []any) error { return s.run(inputs, outputs, nil) }

// Profile is a Run that also gives the time of each step.
func (s *Session) Profile(inputs, outputs []any) ([]time.Duration, error) {
	seconds := make([]C.double, s.program.steps)
	if err := s.run(inputs, outputs, seconds); err != nil {
		return nil, err
	}
	times := make([]time.Duration, len(seconds))
	for i, step := range seconds {
		times[i] = time.Duration(float64(step) * float64(time.Second))
	}
	return times, nil
}

// ResetState goes back to the state that a new session has.
func (s *Session) ResetState() error {
	return s.handle.exclusive(func(session *C.kiln_session) error { return check(C.kiln_session_reset_state(session)) })
}

// SaveState gives what can be restored in any session of the same file.
func (s *Session) SaveState() ([]byte, error) {
	saved := make([]byte, s.program.stateSize)
	return saved, s.handle.exclusive(func(session *C.kiln_session) error {
		return check(C.kiln_session_save_state(session, first(saved), C.size_t(len(saved))))
	})
}

// RestoreState goes on from what SaveState gave.
func (s *Session) RestoreState(saved []byte) error {
	return s.handle.exclusive(func(session *C.kiln_session) error {
		return check(C.kiln_session_restore_state(session, first(saved), C.size_t(len(saved))))
	})
}

func (s *Session) run(inputs, outputs []any, seconds []C.double) error {
	return s.handle.exclusive(func(session *C.kiln_session) error {
		defer s.pins.Unpin()
		in, err := buffersOf(inputs, s.program.inputs, &s.pins)
		if err != nil {
			return err
		}
		out, err := buffersOf(outputs, s.program.outputs, &s.pins)
		if err != nil {
			return err
		}
		ins, outs := (*C.kiln_input)(first(in)), (*C.kiln_output)(first(out))
		if seconds == nil {
			return check(C.kiln_session_run(session, ins, C.size_t(len(in)), outs, C.size_t(len(out))))
		}
		return check(C.kiln_session_profile(session, ins, C.size_t(len(in)), outs, C.size_t(len(out)),
			(*C.double)(first(seconds)), C.size_t(len(seconds))))
	})
}

// withPaths lends call an array of C strings.
func withPaths(paths []string, call func(**C.char, C.size_t) error) error {
	pins := new(pinner)
	defer pins.Unpin()
	addresses := make([]uintptr, len(paths))
	for i, path := range paths {
		text, err := cText(path)
		if err != nil {
			return err
		}
		pins.Pin(&text[0])
		addresses[i] = uintptr(unsafe.Pointer(&text[0]))
	}
	return call((**C.char)(first(addresses)), C.size_t(len(paths)))
}

// Dataset is files as a program's inputs.
type Dataset struct {
	handle *handle[*C.kiln_dataset]
	inputs []TensorInfo
	count  int
}

// OpenDataset takes a path for each input: an image, a .npy, a .bin or a folder tree of them.
func (p *Program) OpenDataset(paths ...string) (*Dataset, error) {
	var dataset *C.kiln_dataset
	err := p.handle.shared(func(p *C.kiln_program) error {
		return withPaths(paths, func(paths **C.char, count C.size_t) error {
			return check(C.kiln_dataset_open(p, paths, count, &dataset))
		})
	})
	if err != nil {
		return nil, err
	}
	count := int(C.kiln_dataset_get_sample_count(dataset))
	return &Dataset{own(dataset, func(d *C.kiln_dataset) { C.kiln_dataset_destroy(d) }), p.inputs, count}, nil
}

// Close frees the data set.
func (d *Dataset) Close() error { return d.handle.close() }

// Len is the number of samples.
func (d *Dataset) Len() int { return d.count }

// Read fills a slice for each of the program's inputs.
func (d *Dataset) Read(index int, inputs []any) error {
	pins := new(pinner)
	defer pins.Unpin()
	buffers, err := buffersOf(inputs, d.inputs, pins)
	if err != nil {
		return err
	}
	return d.handle.shared(func(d *C.kiln_dataset) error {
		return check(C.kiln_dataset_read(d, C.size_t(index), (*C.kiln_output)(first(buffers)), C.size_t(len(buffers))))
	})
}

// Labels gives each sample's class, from a file as `kiln eval --labels` takes, or for "" from its folder's name.
func (d *Dataset) Labels(file string) ([]int64, error) {
	labels := make([]int64, d.count)
	return labels, d.handle.shared(func(d *C.kiln_dataset) error {
		return withText(file, func(file *C.char) *C.kiln_error {
			return C.kiln_dataset_read_labels(d, file, (*C.int64_t)(first(labels)), C.size_t(len(labels)))
		})
	})
}

// Compare tells where two forms of one network diverge on these inputs, as `kiln compare --json` does.
func Compare(a, b *Program, inputs ...string) (comparison json.RawMessage, err error) {
	err = a.handle.shared(func(rawA *C.kiln_program) error {
		compare := func(rawB *C.kiln_program) error {
			return withPaths(inputs, func(paths **C.char, count C.size_t) error {
				comparison, err = ownedText(func(out **C.char) *C.kiln_error {
					return C.kiln_compare(rawA, rawB, paths, count, out)
				})
				return err
			})
		}
		if a.handle == b.handle { // A second read lock could wait for a Close that waits for the first.
			return compare(rawA)
		}
		return b.handle.shared(compare)
	})
	return comparison, err
}
