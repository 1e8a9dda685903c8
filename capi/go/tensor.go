package kiln

// #include <kiln.h>
import "C"

import (
	"fmt"
	"unsafe"
)

// DType is an element type. Values are given and taken as a slice of the Go type of that name.
type DType int

const (
	Float32 DType = C.KILN_FLOAT32
	Uint8   DType = C.KILN_UINT8
	Int8    DType = C.KILN_INT8
	Int16   DType = C.KILN_INT16
	Int32   DType = C.KILN_INT32
	Int64   DType = C.KILN_INT64
	Bool    DType = C.KILN_BOOL
	Float64 DType = C.KILN_FLOAT64
	Uint16  DType = C.KILN_UINT16
	Uint32  DType = C.KILN_UINT32
	Uint64  DType = C.KILN_UINT64
)

// Layout is the order of axes in an image or feature map.
type Layout int

const (
	NoLayout Layout = C.KILN_LAYOUT_NONE
	NCHW     Layout = C.KILN_LAYOUT_NCHW
	NHWC     Layout = C.KILN_LAYOUT_NHWC
)

// TensorInfo describes an input or output of a program.
type TensorInfo struct {
	Name      string
	Shape     []int64
	DType     DType
	Layout    Layout
	Scale     float32 // real = Scale * (stored - ZeroPoint). It is 0 unless there is exactly one.
	ZeroPoint int32
	Default   []byte // The bytes of an input that may be left out.
}

// Len is the number of elements.
func (t TensorInfo) Len() int {
	count := 1
	for _, size := range t.Shape {
		count *= int(size)
	}
	return count
}

func tensorInfo(info *C.kiln_tensor_info) TensorInfo {
	tensor := TensorInfo{
		Name:      C.GoString(info.name),
		Shape:     append([]int64(nil), unsafe.Slice((*int64)(unsafe.Pointer(info.shape)), info.rank)...),
		DType:     DType(info.dtype),
		Layout:    Layout(info.layout),
		Scale:     float32(info.scale),
		ZeroPoint: int32(info.zero_point),
	}
	if info.default_data != nil {
		tensor.Default = copyOf(info.default_data, info.byte_size)
	}
	return tensor
}

type memory struct {
	dtype DType
	data  unsafe.Pointer
	size  C.size_t
}

func memoryOfSlice[T any](dtype DType, values []T) (memory, error) {
	var element T
	return memory{dtype, first(values), C.size_t(len(values)) * C.size_t(unsafe.Sizeof(element))}, nil
}

func memoryOf(values any) (memory, error) {
	switch values := values.(type) {
	case []float32:
		return memoryOfSlice(Float32, values)
	case []float64:
		return memoryOfSlice(Float64, values)
	case []uint8:
		return memoryOfSlice(Uint8, values)
	case []uint16:
		return memoryOfSlice(Uint16, values)
	case []uint32:
		return memoryOfSlice(Uint32, values)
	case []uint64:
		return memoryOfSlice(Uint64, values)
	case []int8:
		return memoryOfSlice(Int8, values)
	case []int16:
		return memoryOfSlice(Int16, values)
	case []int32:
		return memoryOfSlice(Int32, values)
	case []int64:
		return memoryOfSlice(Int64, values)
	case []bool:
		return memoryOfSlice(Bool, values)
	}
	return memory{}, &Error{ErrUsage, fmt.Sprintf("a tensor cannot be a %T", values)}
}

// buffer is kiln_input and kiln_output. What it points to is pinned.
type buffer struct {
	data uintptr
	size C.size_t
}

// buffersOf checks the types of the slices, and pins them. Kiln checks their number and sizes.
func buffersOf(slices []any, infos []TensorInfo, pins *pinner) ([]buffer, error) {
	buffers := make([]buffer, len(slices))
	for i, values := range slices {
		if values == nil {
			continue
		}
		m, err := memoryOf(values)
		if err != nil {
			return nil, err
		}
		if i < len(infos) && m.dtype != infos[i].DType {
			return nil, &Error{ErrUsage, fmt.Sprintf("tensor %q cannot be a %T; see its DType", infos[i].Name, values)}
		}
		pins.Pin(m.data)
		buffers[i] = buffer{uintptr(m.data), m.size}
	}
	return buffers, nil
}
