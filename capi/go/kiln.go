// Package kiln compiles ONNX, TFLite and Caffe models, and runs the results. It finds libkiln through pkg-config.
//
// Every type is safe for concurrent use. Close frees a value's memory at once, and otherwise the collector does.
package kiln

/*
#cgo pkg-config: kiln
#include <kiln.h>
*/
import "C"

import (
	"encoding/json"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"unsafe"
)

// Version is the library's release, such as "0.1.0".
func Version() string { return C.GoString(C.kiln_version()) }

// Code is a sort of failure. Test for one with errors.Is.
type Code int

const (
	ErrUsage       Code = C.KILN_ERROR_USAGE       // An argument or option is wrong.
	ErrFile        Code = C.KILN_ERROR_FILE        // A file cannot be read or written.
	ErrInvalid     Code = C.KILN_ERROR_INVALID     // A model, compiled file or sample is damaged.
	ErrUnsupported Code = C.KILN_ERROR_UNSUPPORTED // It is valid, but Kiln or the target cannot handle it.
	ErrTooLarge    Code = C.KILN_ERROR_TOO_LARGE   // It does not fit a memory or a limit.
	ErrInternal    Code = C.KILN_ERROR_INTERNAL    // A fault in Kiln.
)

func (c Code) Error() string { return "kiln: error " + strconv.Itoa(int(c)) }

// Error names the file or node, the cause and the way out.
type Error struct {
	Code    Code
	Message string
}

func (e *Error) Error() string { return e.Message }
func (e *Error) Unwrap() error { return e.Code }

var errClosed = &Error{ErrUsage, "kiln: used after Close"}

func check(failure *C.kiln_error) error {
	if failure == nil {
		return nil
	}
	defer C.kiln_error_destroy(failure)
	return &Error{Code(C.kiln_error_get_code(failure)), C.GoString(C.kiln_error_get_message(failure))}
}

// handle owns a C pointer, and keeps Close from freeing it during a call.
type handle[P comparable] struct {
	mutex   sync.RWMutex
	pointer P
	destroy func(P)
}

func own[P comparable](pointer P, destroy func(P)) *handle[P] {
	h := &handle[P]{pointer: pointer, destroy: destroy}
	runtime.SetFinalizer(h, (*handle[P]).close)
	return h
}

// shared is for functions that take the pointer as const.
func (h *handle[P]) shared(call func(P) error) error {
	h.mutex.RLock()
	defer h.mutex.RUnlock()
	return h.ifOpen(call)
}

func (h *handle[P]) exclusive(call func(P) error) error {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.ifOpen(call)
}

func (h *handle[P]) ifOpen(call func(P) error) error {
	var closed P
	if h.pointer == closed {
		return errClosed
	}
	return call(h.pointer)
}

func (h *handle[P]) close() error {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	var closed P
	h.destroy(h.pointer)
	h.pointer = closed
	return nil
}

// text gives the string that a function of the handle stores.
func (h *handle[P]) text(create func(P, **C.char) *C.kiln_error) (text []byte, err error) {
	err = h.shared(func(pointer P) error {
		text, err = ownedText(func(out **C.char) *C.kiln_error { return create(pointer, out) })
		return err
	})
	return text, err
}

func ownedText(create func(**C.char) *C.kiln_error) ([]byte, error) {
	var text *C.char
	if err := check(create(&text)); err != nil {
		return nil, err
	}
	defer C.kiln_string_destroy(text)
	return []byte(C.GoString(text)), nil
}

// withText lends call a C string. C would take what comes before a zero byte for the whole, so that is an error.
func withText(text string, call func(*C.char) *C.kiln_error) error {
	terminated, err := cText(text)
	if err != nil {
		return err
	}
	return check(call((*C.char)(unsafe.Pointer(&terminated[0]))))
}

func cText(text string) ([]byte, error) {
	if strings.IndexByte(text, 0) >= 0 {
		return nil, &Error{ErrUsage, strconv.Quote(text) + " has a zero byte"}
	}
	return append([]byte(text), 0), nil
}

// first is the address of a slice's elements. It is never nil, which Kiln would take for a missing argument.
func first[T any](elements []T) unsafe.Pointer {
	if len(elements) == 0 {
		return unsafe.Pointer(new(T))
	}
	return unsafe.Pointer(&elements[0])
}

func copyOf(data unsafe.Pointer, size C.size_t) []byte {
	return append([]byte(nil), unsafe.Slice((*byte)(data), size)...)
}

// DescribeOptions gives the JSON schema of Config.Options.
func DescribeOptions() (json.RawMessage, error) {
	return ownedText(func(out **C.char) *C.kiln_error { return C.kiln_describe_options(out) })
}

// DescribeCompiler gives the targets with their formats and devices, and the operators that can be imported.
func DescribeCompiler() (json.RawMessage, error) {
	return ownedText(func(out **C.char) *C.kiln_error { return C.kiln_describe_compiler(out) })
}
