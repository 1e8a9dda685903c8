use std::marker::PhantomData;
use std::mem::size_of_val;

use crate::{ffi, sys, Error, ErrorKind, Result};

/// An element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DType {
    F32,
    U8,
    I8,
    I16,
    I32,
    I64,
    /// Given and taken as `u8`.
    Bool,
    F64,
    U16,
    U32,
    U64,
}

/// The order of axes in an image or feature map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Layout {
    Nchw,
    Nhwc,
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that tensors are made of. Any bits are a valid value of each.
pub trait Element: Copy + sealed::Sealed {
    /// Kiln's name for it.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($type:ty: $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}
elements!(f32: F32, u8: U8, i8: I8, i16: I16, i32: I32, i64: I64, f64: F64, u16: U16, u32: U32, u64: U64);

/// An input or output of a program.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// As in the source model.
    pub name: String,
    /// Outermost axis first.
    pub shape: Vec<usize>,
    /// The type as stored.
    pub dtype: DType,
    /// For an image or feature map.
    pub layout: Option<Layout>,
    /// The scale and zero point, if there is one of each: real = scale * (stored - zero point).
    pub quantization: Option<(f32, i32)>,
    /// The bytes of an input that may be left out.
    pub default: Option<Vec<u8>>,
}

impl TensorInfo {
    /// The product of the shape.
    pub fn element_count(&self) -> usize {
        self.shape.iter().product()
    }

    pub(crate) unsafe fn from_c(info: &sys::kiln_tensor_info) -> Result<Self> {
        use DType::*;
        let unknown = || Error::new(ErrorKind::Unsupported, "a tensor's type is newer than this crate");
        let default = info.default_data.cast::<u8>();
        Ok(Self {
            name: ffi::text(info.name),
            shape: ffi::slice(info.shape, info.rank).iter().map(|&size| size as usize).collect(),
            dtype: *[F32, U8, I8, I16, I32, I64, Bool, F64, U16, U32, U64]
                .get(info.dtype as usize)
                .ok_or_else(unknown)?,
            layout: [None, Some(Layout::Nchw), Some(Layout::Nhwc)].get(info.layout as usize).copied().flatten(),
            quantization: (info.scale != 0.0).then_some((info.scale, info.zero_point)),
            default: (!default.is_null()).then(|| ffi::slice(default, info.byte_size).to_vec()),
        })
    }
}

/// Memory with the type of its elements, which is `None` for an input that takes its default.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Typed(sys::kiln_buffer, Option<DType>);

/// Dense row-major values for Kiln to read.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a>(pub(crate) Typed, PhantomData<&'a [u8]>);

impl<'a> Input<'a> {
    /// In place of an input that has a default.
    pub const DEFAULT: Self = Self(Typed(sys::kiln_buffer { data: std::ptr::null_mut(), size: 0 }, None), PhantomData);

    /// Borrows the values.
    pub fn new<T: Element>(values: &'a [T]) -> Self {
        let buffer = sys::kiln_buffer { data: values.as_ptr().cast_mut().cast(), size: size_of_val(values) };
        Self(Typed(buffer, Some(T::DTYPE)), PhantomData)
    }
}

/// Room for Kiln to write dense row-major values.
#[derive(Debug)]
pub struct Output<'a>(pub(crate) Typed, PhantomData<&'a mut [u8]>);

impl<'a> Output<'a> {
    /// Borrows the room.
    pub fn new<T: Element>(values: &'a mut [T]) -> Self {
        let buffer = sys::kiln_buffer { size: size_of_val(values), data: values.as_mut_ptr().cast() };
        Self(Typed(buffer, Some(T::DTYPE)), PhantomData)
    }
}

/// Appends the buffers, having checked their types. Kiln checks their number and sizes.
pub(crate) fn append(
    buffers: &mut Vec<sys::kiln_buffer>,
    given: impl Iterator<Item = Typed>,
    infos: &[TensorInfo],
) -> Result<()> {
    for (index, Typed(buffer, dtype)) in given.enumerate() {
        if let (Some(info), Some(dtype)) = (infos.get(index), dtype) {
            if dtype != info.dtype && (dtype, info.dtype) != (DType::U8, DType::Bool) {
                let message = format!("tensor {:?} is {:?}, not {dtype:?}", info.name, info.dtype);
                return Err(Error::new(ErrorKind::Usage, message));
            }
        }
        buffers.push(buffer);
    }
    Ok(())
}
