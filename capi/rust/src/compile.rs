use std::any::Any;
use std::ffi::{c_char, c_int, c_void, OsStr};
use std::mem::{size_of, size_of_val, zeroed};
use std::panic::{catch_unwind, resume_unwind, AssertUnwindSafe};
use std::path::Path;

use crate::ffi::{c_string, check, owned_text, slice, text, Handle};
use crate::{sys, Element, Error, Program, Result};

/// The options of `kiln compile`.
#[derive(Debug)]
pub struct Options(Handle<sys::kiln_options>);

impl Options {
    /// For the CPU, in float.
    pub fn new() -> Result<Self> {
        // SAFETY: it takes no pointer but `out`.
        unsafe { Handle::new(sys::kiln_options_destroy, |out| sys::kiln_options_create(out)).map(Self) }
    }

    /// `key` has no dashes in front. A flag takes "true" or "false".
    pub fn set(&mut self, key: &str, value: impl AsRef<OsStr>) -> Result<&mut Self> {
        let (key, value) = (c_string(key)?, c_string(value)?);
        // SAFETY: the strings outlive the call.
        unsafe { check(sys::kiln_options_set(self.0.get_mut(), key.as_ptr(), value.as_ptr()))? };
        Ok(self)
    }

    /// Takes the text of a --config file, whose paths are relative to `directory`.
    pub fn set_json(&mut self, json: &str, directory: impl AsRef<Path>) -> Result<&mut Self> {
        let (json, directory) = (c_string(json)?, c_string(directory.as_ref())?);
        // SAFETY: the strings outlive the call.
        unsafe { check(sys::kiln_options_set_json(self.0.get_mut(), json.as_ptr(), directory.as_ptr()))? };
        Ok(self)
    }
}

/// How much a diagnostic matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Severity {
    /// Something to know, such as why a node left the accelerator.
    Note,
    /// Something that is probably wrong.
    Warning,
    /// A reason why the compile is about to fail.
    Error,
}

/// A message from the compiler.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostic {
    /// How much it matters.
    pub severity: Severity,
    /// Complete in itself.
    pub message: String,
    /// The name in the model of the node that it is about.
    pub node: Option<String>,
}

/// A calibration sample that is being read.
#[derive(Debug)]
pub struct Sample<'a>(&'a mut *mut sys::kiln_sample);

impl Sample<'_> {
    /// Copies the tensor for the model's next input.
    pub fn add<T: Element>(&mut self, shape: &[usize], values: &[T]) -> Result<()> {
        let shape: Vec<i64> = shape.iter().map(|&size| size as i64).collect();
        let (data, size) = (values.as_ptr().cast(), size_of_val(values));
        // SAFETY: the lifetime keeps a sample within its callback, and Kiln checks the size against the shape.
        unsafe { check(sys::kiln_sample_add(*self.0, T::DTYPE as c_int, shape.as_ptr(), shape.len(), data, size)) }
    }
}

type OnProgress<'a> = Box<dyn FnMut(&str, f64) + 'a>;
type ReadSample<'a> = Box<dyn FnMut(usize, Sample) -> Result<()> + 'a>;

/// One compile. Its callbacks run on the calling thread, and a panic in one stops the compile and then carries on.
pub struct Compiler<'a> {
    options: &'a Options,
    on_progress: OnProgress<'a>,
    on_diagnostic: Box<dyn FnMut(Diagnostic) + 'a>,
    is_cancelled: Box<dyn FnMut() -> bool + 'a>,
    samples: Option<(usize, ReadSample<'a>)>,
    error: Option<Error>,
    panic: Option<Box<dyn Any + Send>>,
}

impl<'a> Compiler<'a> {
    /// With no callbacks.
    pub fn new(options: &'a Options) -> Self {
        Self {
            options,
            on_progress: Box::new(|_, _| {}),
            on_diagnostic: Box::new(|_| {}),
            is_cancelled: Box::new(|| false),
            samples: None,
            error: None,
            panic: None,
        }
    }

    /// Is told the stage, and a fraction that rises to 1.
    pub fn on_progress(self, callback: impl FnMut(&str, f64) + 'a) -> Self {
        Self { on_progress: Box::new(callback), ..self }
    }

    /// Is told each note and warning, and each reason for a failure.
    pub fn on_diagnostic(self, callback: impl FnMut(Diagnostic) + 'a) -> Self {
        Self { on_diagnostic: Box::new(callback), ..self }
    }

    /// Is asked about every 10 ms whether to stop.
    pub fn cancel_if(self, callback: impl FnMut() -> bool + 'a) -> Self {
        Self { is_cancelled: Box::new(callback), ..self }
    }

    /// Calibrates on `count` samples. `read` may be asked for an index again, and must then give the same sample.
    pub fn samples(self, count: usize, read: impl FnMut(usize, Sample) -> Result<()> + 'a) -> Self {
        Self { samples: Some((count, Box::new(read))), ..self }
    }

    /// Compiles an ONNX, TFLite or Caffe model, or a stage file onward.
    pub fn compile_file(self, path: impl AsRef<Path>) -> Result<Artifact> {
        let path = c_string(path.as_ref())?;
        // SAFETY: the path outlives the call.
        unsafe { self.run(|options, callbacks, out| sys::kiln_compile_file(path.as_ptr(), options, callbacks, out)) }
    }

    /// The same from a file's bytes.
    pub fn compile_bytes(self, model: &[u8]) -> Result<Artifact> {
        let (data, size) = (model.as_ptr(), model.len());
        // SAFETY: the bytes are not retained.
        unsafe { self.run(|options, callbacks, out| sys::kiln_compile_memory(data, size, options, callbacks, out)) }
    }

    unsafe fn run(
        mut self,
        compile: impl FnOnce(*const sys::kiln_options, &sys::kiln_callbacks, *mut *mut sys::kiln_artifact) -> sys::Failure,
    ) -> Result<Artifact> {
        let options = self.options.0.get();
        let callbacks = sys::kiln_callbacks {
            struct_size: size_of::<sys::kiln_callbacks>(),
            on_progress,
            on_diagnostic,
            is_cancelled,
            read_sample: self.samples.is_some().then_some(read_sample as _),
            sample_count: self.samples.as_ref().map_or(0, |samples| samples.0),
            user_data: (&mut self as *mut Self).cast(),
        };
        let artifact = Handle::new(sys::kiln_artifact_destroy, |out| compile(options, &callbacks, out));
        if let Some(panic) = self.panic {
            resume_unwind(panic);
        }
        self.error.map_or(artifact.map(Artifact), Err)
    }
}

/// Runs a callback, which tells whether to stop. A panic must not unwind through C, so it is kept for later.
unsafe fn enter(user_data: *mut c_void, callback: impl FnOnce(&mut Compiler) -> bool) -> c_int {
    let compiler = &mut *user_data.cast::<Compiler>();
    if compiler.panic.is_some() {
        return 1;
    }
    let stop = catch_unwind(AssertUnwindSafe(|| callback(compiler)));
    stop.map_err(|panic| compiler.panic = Some(panic)).unwrap_or(true).into()
}

unsafe extern "C" fn on_progress(user_data: *mut c_void, stage: *const c_char, fraction: f64) {
    enter(user_data, |compiler| {
        (compiler.on_progress)(&text(stage), fraction);
        false
    });
}

unsafe extern "C" fn on_diagnostic(user_data: *mut c_void, told: *const sys::kiln_diagnostic) {
    let severity = match (*told).severity {
        1 => Severity::Warning,
        2 => Severity::Error,
        _ => Severity::Note,
    };
    let node = Some(text((*told).node)).filter(|node| !node.is_empty());
    enter(user_data, |compiler| {
        (compiler.on_diagnostic)(Diagnostic { severity, message: text((*told).message), node });
        false
    });
}

unsafe extern "C" fn is_cancelled(user_data: *mut c_void) -> c_int {
    enter(user_data, |compiler| (compiler.is_cancelled)())
}

unsafe extern "C" fn read_sample(user_data: *mut c_void, index: usize, mut sample: *mut sys::kiln_sample) -> c_int {
    enter(user_data, |compiler| {
        if let (Some((_, read)), None) = (&mut compiler.samples, &compiler.error) {
            compiler.error = read(index, Sample(&mut sample)).err();
        }
        compiler.error.is_some()
    })
}

/// What a compile gives.
#[derive(Debug)]
pub struct Artifact(Handle<sys::kiln_artifact>);

impl Artifact {
    /// The compiled file.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: they live as long as the artifact, and never change.
        unsafe { slice(sys::kiln_artifact_get_data(self.0.get()), sys::kiln_artifact_get_size(self.0.get())) }
    }

    /// The files that go beside it, each with its suffix, such as the ".h" of generated source.
    pub fn companions(&self) -> Result<Vec<(String, &[u8])>> {
        // SAFETY: as in `bytes`.
        unsafe {
            let one = |index| {
                let mut file = sys::kiln_companion { struct_size: size_of::<sys::kiln_companion>(), ..zeroed() };
                check(sys::kiln_artifact_get_companion(self.0.get(), index, &mut file))?;
                Ok((text(file.suffix), slice(file.data, file.size)))
            };
            (0..sys::kiln_artifact_get_companion_count(self.0.get())).map(one).collect()
        }
    }

    /// Writes the file and its companions, all or none.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = c_string(path.as_ref())?;
        // SAFETY: the path outlives the call.
        unsafe { check(sys::kiln_artifact_save(self.0.get(), path.as_ptr())) }
    }

    /// Makes it ready to run.
    pub fn load(&self) -> Result<Program> {
        Program::from_bytes(self.bytes())
    }

    /// What `kiln info --json` prints.
    pub fn describe(&self) -> Result<String> {
        // SAFETY: the handle is live.
        unsafe { owned_text(|out| sys::kiln_artifact_describe(self.0.get(), out)) }
    }

    /// What `kiln compile --report` writes. `format` is "html" or "json".
    pub fn report(&self, format: &str) -> Result<String> {
        let format = c_string(format)?;
        // SAFETY: the string outlives the call.
        unsafe { owned_text(|out| sys::kiln_artifact_report(self.0.get(), format.as_ptr(), out)) }
    }
}

/// The JSON schema of the options.
pub fn describe_options() -> Result<String> {
    // SAFETY: it takes no pointer but `out`.
    unsafe { owned_text(|out| sys::kiln_describe_options(out)) }
}

/// The targets with their formats and devices, and the operators that can be imported, as JSON.
pub fn describe_compiler() -> Result<String> {
    // SAFETY: it takes no pointer but `out`.
    unsafe { owned_text(|out| sys::kiln_describe_compiler(out)) }
}
