//! kiln.h's conventions for errors, ownership and text.

use std::ffi::{c_char, CStr, CString, OsStr};

use crate::{sys, Error, ErrorKind, Result};

/// Takes what a fallible function returned.
pub unsafe fn check(error: sys::Failure) -> Result<()> {
    use ErrorKind::*;
    let kind = match sys::kiln_error_get_code(error) {
        0 => return Ok(()),
        1 => Usage,
        2 => File,
        3 => Invalid,
        4 => Unsupported,
        5 => TooLarge,
        7 => Cancelled,
        _ => Internal,
    };
    let message = text(sys::kiln_error_get_message(error));
    sys::kiln_error_destroy(error);
    Err(Error::new(kind, message))
}

pub unsafe fn text(string: *const c_char) -> String {
    CStr::from_ptr(string).to_string_lossy().into_owned()
}

/// Unlike `slice::from_raw_parts`, it takes null for nothing.
pub unsafe fn slice<'a, T>(data: *const T, count: usize) -> &'a [T] {
    if count == 0 {
        return &[];
    }
    std::slice::from_raw_parts(data, count)
}

pub fn c_string(text: impl AsRef<OsStr>) -> Result<CString> {
    let text = text.as_ref();
    #[cfg(unix)]
    let bytes = std::os::unix::ffi::OsStrExt::as_bytes(text);
    #[cfg(not(unix))]
    let bytes = text.to_str().ok_or_else(|| Error::new(ErrorKind::Usage, format!("{text:?} is not Unicode")))?;
    CString::new(bytes).map_err(|_| Error::new(ErrorKind::Usage, format!("{text:?} has a zero byte")))
}

/// An owned pointer. A wrapper hands out `get` from `&self` only to functions that take it as const.
#[derive(Debug)]
pub struct Handle<T> {
    pointer: *mut T,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> Handle<T> {
    /// `create` must store something that `destroy` takes, or fail.
    pub unsafe fn new(
        destroy: unsafe extern "C" fn(*mut T),
        create: impl FnOnce(*mut *mut T) -> sys::Failure,
    ) -> Result<Self> {
        let mut pointer = std::ptr::null_mut();
        check(create(&mut pointer))?;
        Ok(Self { pointer, destroy })
    }

    pub fn get(&self) -> *const T {
        self.pointer
    }

    pub fn get_mut(&mut self) -> *mut T {
        self.pointer
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: it is owned, and handles may be destroyed in any order.
        unsafe { (self.destroy)(self.pointer) }
    }
}

// SAFETY: no handle is tied to a thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: a shared reference gives only a const pointer, and calls that take one may run at the same time.
unsafe impl<T> Sync for Handle<T> {}

/// The text that `create` stores.
pub unsafe fn owned_text(create: impl FnOnce(*mut *mut c_char) -> sys::Failure) -> Result<String> {
    Handle::new(sys::kiln_string_destroy, create).map(|string| text(string.get()))
}
