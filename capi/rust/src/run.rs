use std::ffi::{c_char, CString};
use std::mem::{size_of, zeroed};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::ffi::{c_string, check, owned_text, Handle};
use crate::{sys, tensor, Input, Output, Result, TensorInfo};

#[derive(Debug)]
struct Loaded {
    handle: Handle<sys::kiln_program>,
    inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
}

/// A .kiln file, a kmodel or a stage file. It never changes, and is cheap to clone.
#[derive(Clone, Debug)]
pub struct Program(Arc<Loaded>);

impl Program {
    /// Loads a file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = c_string(path.as_ref())?;
        // SAFETY: the path outlives the call.
        unsafe { Self::new(|out| sys::kiln_program_load_file(path.as_ptr(), out)) }
    }

    /// Loads a copy of a file's bytes.
    pub fn from_bytes(file: &[u8]) -> Result<Self> {
        // SAFETY: the bytes are not retained.
        unsafe { Self::new(|out| sys::kiln_program_load_memory(file.as_ptr(), file.len(), out)) }
    }

    /// Uses a file's bytes where they are, if they start at a multiple of 64.
    pub fn from_static(file: &'static [u8]) -> Result<Self> {
        // SAFETY: the bytes never change or go.
        unsafe { Self::new(|out| sys::kiln_program_load_in_place(file.as_ptr(), file.len(), out)) }
    }

    /// The same network with a size for each of the `dimensions` that it describes. It shares this one's weights.
    pub fn specialize(&self, sizes: &[i64]) -> Result<Self> {
        // SAFETY: the handle is live, and the sizes are not retained.
        unsafe { Self::new(|out| sys::kiln_program_specialize(self.raw(), sizes.as_ptr(), sizes.len(), out)) }
    }

    unsafe fn new(load: impl FnOnce(*mut *mut sys::kiln_program) -> sys::Failure) -> Result<Self> {
        let handle = Handle::new(sys::kiln_program_destroy, load)?;
        let list = |count: usize, get: unsafe extern "C" fn(_, _, *mut sys::kiln_tensor_info) -> _| -> Result<Vec<_>> {
            let one = |index| {
                let mut info = sys::kiln_tensor_info { struct_size: size_of::<sys::kiln_tensor_info>(), ..zeroed() };
                check(get(handle.get(), index, &mut info))?;
                TensorInfo::from_c(&info)
            };
            (0..count).map(one).collect()
        };
        let inputs = list(sys::kiln_program_get_input_count(handle.get()), sys::kiln_program_get_input)?;
        let outputs = list(sys::kiln_program_get_output_count(handle.get()), sys::kiln_program_get_output)?;
        Ok(Self(Arc::new(Loaded { handle, inputs, outputs })))
    }

    fn raw(&self) -> *const sys::kiln_program {
        self.0.handle.get()
    }

    /// In the order that a session takes them.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.0.inputs
    }

    /// In the order that a session gives them.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.0.outputs
    }

    /// What `kiln info --json` prints.
    pub fn describe(&self) -> Result<String> {
        // SAFETY: the handle is live.
        unsafe { owned_text(|out| sys::kiln_program_describe(self.raw(), out)) }
    }

    /// Working memory for runs. Make one for each thread.
    pub fn session(&self) -> Result<Session> {
        // SAFETY: the handle is live.
        let handle = unsafe { Handle::new(sys::kiln_session_destroy, |out| sys::kiln_session_create(self.raw(), out)) };
        Ok(Session { handle: handle?, program: self.clone(), buffers: Vec::new() })
    }
}

/// The working memory for runs of one program, and its state. It may move between threads, but not be shared:
///
/// ```compile_fail
/// fn shared<T: Sync>() {}
/// shared::<kiln::Session>();
/// ```
#[derive(Debug)]
pub struct Session {
    handle: Handle<sys::kiln_session>,
    program: Program,
    buffers: Vec<sys::kiln_buffer>, // The inputs and then the outputs. It is kept so that runs do not allocate.
}

// SAFETY: the pointers in `buffers` are used only within the call that stores them.
unsafe impl Send for Session {}

impl Session {
    /// Runs on the caller's memory. The inputs may end before those that have defaults.
    pub fn run(&mut self, inputs: &[Input], outputs: &mut [Output]) -> Result<()> {
        let (session, ins, outs) = self.bind(inputs, outputs)?;
        // SAFETY: the buffers are borrowed for the call, the outputs exclusively, and Kiln checks their sizes.
        unsafe { check(sys::kiln_session_run(session, ins, inputs.len(), outs, outputs.len())) }
    }

    /// A run that also gives the time of each step.
    pub fn profile(&mut self, inputs: &[Input], outputs: &mut [Output]) -> Result<Vec<Duration>> {
        let (session, ins, outs) = self.bind(inputs, outputs)?;
        // SAFETY: as in `run`.
        unsafe {
            let mut seconds = vec![0.0; sys::kiln_program_get_step_count(self.program.raw())];
            let (times, steps) = (seconds.as_mut_ptr(), seconds.len());
            check(sys::kiln_session_profile(session, ins, inputs.len(), outs, outputs.len(), times, steps))?;
            Ok(seconds.into_iter().map(Duration::from_secs_f64).collect())
        }
    }

    /// Goes back to the state that a new session has.
    pub fn reset_state(&mut self) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { check(sys::kiln_session_reset_state(self.handle.get_mut())) }
    }

    /// What it gives can be restored in any session of the same file.
    pub fn save_state(&self) -> Result<Vec<u8>> {
        // SAFETY: there is room for as many bytes as it is told.
        unsafe {
            let mut saved = vec![0; sys::kiln_program_get_state_size(self.program.raw())];
            check(sys::kiln_session_save_state(self.handle.get(), saved.as_mut_ptr(), saved.len()))?;
            Ok(saved)
        }
    }

    /// Goes on from what [`Session::save_state`] gave.
    pub fn restore_state(&mut self, saved: &[u8]) -> Result<()> {
        // SAFETY: the bytes are not retained, and Kiln checks their number.
        unsafe { check(sys::kiln_session_restore_state(self.handle.get_mut(), saved.as_ptr(), saved.len())) }
    }

    /// Shares the larger steps of later runs among the pool's threads, with the same results.
    pub fn set_thread_pool(&mut self, pool: Option<&ThreadPool>) -> Result<()> {
        let pool = pool.map_or(std::ptr::null(), |pool| pool.0.get());
        // SAFETY: the session keeps the threads alive by itself.
        unsafe { check(sys::kiln_session_set_thread_pool(self.handle.get_mut(), pool)) }
    }

    fn bind(
        &mut self,
        inputs: &[Input],
        outputs: &[Output],
    ) -> Result<(*mut sys::kiln_session, *const sys::kiln_buffer, *const sys::kiln_buffer)> {
        self.buffers.clear();
        tensor::append(&mut self.buffers, inputs.iter().map(|input| input.0), self.program.inputs())?;
        tensor::append(&mut self.buffers, outputs.iter().map(|output| output.0), self.program.outputs())?;
        let (ins, outs) = self.buffers.split_at(inputs.len());
        Ok((self.handle.get_mut(), ins.as_ptr(), outs.as_ptr()))
    }
}

/// Threads within one run. Any number of sessions may share them.
#[derive(Debug)]
pub struct ThreadPool(Handle<sys::kiln_thread_pool>);

impl ThreadPool {
    /// `threads` counts the one that calls [`Session::run`].
    pub fn new(threads: usize) -> Result<Self> {
        // SAFETY: it takes no pointer but `out`.
        unsafe {
            Handle::new(sys::kiln_thread_pool_destroy, |out| sys::kiln_thread_pool_create(threads, out)).map(Self)
        }
    }
}

fn with_paths<T>(paths: &[impl AsRef<Path>], call: impl FnOnce(*const *const c_char, usize) -> Result<T>) -> Result<T> {
    let strings: Vec<CString> = paths.iter().map(|path| c_string(path.as_ref())).collect::<Result<_>>()?;
    let pointers: Vec<_> = strings.iter().map(|string| string.as_ptr()).collect();
    call(pointers.as_ptr(), pointers.len())
}

/// Files as a program's inputs.
#[derive(Debug)]
pub struct Dataset {
    handle: Handle<sys::kiln_dataset>,
    program: Program,
}

impl Dataset {
    /// Takes a path for each input: an image, a .npy, a .bin or a folder tree of them.
    pub fn open(program: &Program, paths: &[impl AsRef<Path>]) -> Result<Self> {
        // SAFETY: the paths outlive the call.
        let handle = with_paths(paths, |paths, count| unsafe {
            Handle::new(sys::kiln_dataset_destroy, |out| sys::kiln_dataset_open(program.raw(), paths, count, out))
        })?;
        Ok(Self { handle, program: program.clone() })
    }

    /// At least 1.
    pub fn sample_count(&self) -> usize {
        // SAFETY: the handle is live.
        unsafe { sys::kiln_dataset_get_sample_count(self.handle.get()) }
    }

    /// Fills a buffer for each of the program's inputs.
    pub fn read(&self, index: usize, inputs: &mut [Output]) -> Result<()> {
        let mut buffers = Vec::new();
        tensor::append(&mut buffers, inputs.iter().map(|input| input.0), self.program.inputs())?;
        // SAFETY: the buffers are borrowed exclusively, and Kiln checks their sizes.
        unsafe { check(sys::kiln_dataset_read(self.handle.get(), index, buffers.as_ptr(), buffers.len())) }
    }

    /// Each sample's class, from its folder's name, or from a file as `kiln eval --labels` takes.
    pub fn labels(&self, file: Option<&Path>) -> Result<Vec<i64>> {
        let file = file.map(c_string).transpose()?;
        let path = file.as_ref().map_or(std::ptr::null(), |file| file.as_ptr());
        let mut labels = vec![0; self.sample_count()];
        // SAFETY: there is room for as many as it is told.
        unsafe { check(sys::kiln_dataset_read_labels(self.handle.get(), path, labels.as_mut_ptr(), labels.len()))? };
        Ok(labels)
    }
}

/// Where two forms of one network diverge on these inputs, layer by layer, as `kiln compare --json` prints it.
pub fn compare(a: &Program, b: &Program, inputs: &[impl AsRef<Path>]) -> Result<String> {
    // SAFETY: the handles and the paths outlive the call.
    with_paths(inputs, |paths, count| unsafe {
        owned_text(|out| sys::kiln_compare(a.raw(), b.raw(), paths, count, out))
    })
}
