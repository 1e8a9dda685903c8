//! Kiln compiles ONNX, TFLite and Caffe models, and runs the results.
//!
//! ```
//! use kiln::{Compiler, Input, Options, Output};
//!
//! let artifact = Compiler::new(&Options::new()?).compile_file("../../examples/demo/model.onnx")?;
//! let mut session = artifact.load()?.session()?;
//! let mut scores = [0.0f32; 10];
//! session.run(&[Input::new(&[0.5f32; 28 * 28])], &mut [Output::new(&mut scores)])?;
//! # Ok::<(), kiln::Error>(())
//! ```
//!
//! It links the Kiln that pkg-config finds, or else builds one.
//!
//! Every handle is `Send`, and all but [`Session`] are `Sync`.
#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

mod compile;
mod error;
mod ffi;
mod run;
mod sys;
mod tensor;

pub use compile::{describe_compiler, describe_options, Artifact, Compiler, Diagnostic, Options, Sample, Severity};
pub use error::{Error, ErrorKind, Result};
pub use run::{compare, Dataset, Program, Session, ThreadPool};
pub use tensor::{DType, Element, Input, Layout, Output, TensorInfo};

/// The library's release, such as "0.1.0".
pub fn version() -> String {
    // SAFETY: it gives a static string.
    unsafe { ffi::text(sys::kiln_version()) }
}
