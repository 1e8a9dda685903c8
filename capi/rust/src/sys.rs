//! The parts of kiln.h that this crate calls.
#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_void};

macro_rules! opaque {
    ($($name:ident),*) => {$(
        #[repr(C)]
        #[derive(Debug)]
        pub struct $name([u8; 0]);
    )*};
}
opaque!(kiln_artifact, kiln_dataset, kiln_error, kiln_options, kiln_program, kiln_sample, kiln_session);
opaque!(kiln_thread_pool);

#[repr(C)]
pub struct kiln_tensor_info {
    pub struct_size: usize,
    pub name: *const c_char,
    pub shape: *const i64,
    pub rank: usize,
    pub byte_size: usize,
    pub dtype: c_int,
    pub layout: c_int,
    pub scale: f32,
    pub zero_point: i32,
    pub default_data: *const c_void,
}

/// `kiln_input` and `kiln_output`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kiln_buffer {
    pub data: *mut c_void,
    pub size: usize,
}

#[repr(C)]
pub struct kiln_companion {
    pub struct_size: usize,
    pub suffix: *const c_char,
    pub data: *const u8,
    pub size: usize,
}

#[repr(C)]
pub struct kiln_diagnostic {
    pub struct_size: usize,
    pub severity: c_int,
    pub message: *const c_char,
    pub node: *const c_char,
    pub json: *const c_char,
}

#[repr(C)]
pub struct kiln_callbacks {
    pub struct_size: usize,
    pub user_data: *mut c_void,
    pub on_progress: unsafe extern "C" fn(*mut c_void, *const c_char, f64),
    pub on_diagnostic: unsafe extern "C" fn(*mut c_void, *const kiln_diagnostic),
    pub is_cancelled: unsafe extern "C" fn(*mut c_void) -> c_int,
    pub read_sample: Option<unsafe extern "C" fn(*mut c_void, usize, *mut kiln_sample) -> c_int>,
    pub sample_count: usize,
}

pub type Failure = *mut kiln_error;
type Text = *const c_char;
type Out<T> = *mut *mut T;

#[rustfmt::skip]
extern "C" {
    pub fn kiln_version() -> Text;
    pub fn kiln_error_get_code(error: *const kiln_error) -> c_int;
    pub fn kiln_error_get_message(error: *const kiln_error) -> Text;
    pub fn kiln_error_destroy(error: *mut kiln_error);
    pub fn kiln_string_destroy(string: *mut c_char);

    pub fn kiln_program_load_file(path: Text, out: Out<kiln_program>) -> Failure;
    pub fn kiln_program_load_memory(data: *const u8, size: usize, out: Out<kiln_program>) -> Failure;
    pub fn kiln_program_load_in_place(data: *const u8, size: usize, out: Out<kiln_program>) -> Failure;
    pub fn kiln_program_get_input_count(program: *const kiln_program) -> usize;
    pub fn kiln_program_get_output_count(program: *const kiln_program) -> usize;
    pub fn kiln_program_get_state_size(program: *const kiln_program) -> usize;
    pub fn kiln_program_get_step_count(program: *const kiln_program) -> usize;
    pub fn kiln_program_get_input(program: *const kiln_program, index: usize, info: *mut kiln_tensor_info) -> Failure;
    pub fn kiln_program_get_output(program: *const kiln_program, index: usize, info: *mut kiln_tensor_info) -> Failure;
    pub fn kiln_program_specialize(
        program: *const kiln_program,
        sizes: *const i64,
        count: usize,
        out: Out<kiln_program>,
    ) -> Failure;
    pub fn kiln_program_describe(program: *const kiln_program, out: Out<c_char>) -> Failure;
    pub fn kiln_program_destroy(program: *mut kiln_program);

    pub fn kiln_session_create(program: *const kiln_program, out: Out<kiln_session>) -> Failure;
    pub fn kiln_session_run(session: *mut kiln_session, inputs: *const kiln_buffer, input_count: usize,
                            outputs: *const kiln_buffer, output_count: usize) -> Failure;
    pub fn kiln_session_profile(session: *mut kiln_session, inputs: *const kiln_buffer, input_count: usize,
                                outputs: *const kiln_buffer, output_count: usize, seconds: *mut f64,
                                step_count: usize) -> Failure;
    pub fn kiln_session_reset_state(session: *mut kiln_session) -> Failure;
    pub fn kiln_session_save_state(session: *const kiln_session, data: *mut u8, size: usize) -> Failure;
    pub fn kiln_session_restore_state(session: *mut kiln_session, data: *const u8, size: usize) -> Failure;
    pub fn kiln_session_set_thread_pool(session: *mut kiln_session, pool: *const kiln_thread_pool) -> Failure;
    pub fn kiln_session_destroy(session: *mut kiln_session);
    pub fn kiln_thread_pool_create(threads: usize, out: Out<kiln_thread_pool>) -> Failure;
    pub fn kiln_thread_pool_destroy(pool: *mut kiln_thread_pool);

    pub fn kiln_options_create(out: Out<kiln_options>) -> Failure;
    pub fn kiln_options_set(options: *mut kiln_options, key: Text, value: Text) -> Failure;
    pub fn kiln_options_set_json(options: *mut kiln_options, json: Text, directory: Text) -> Failure;
    pub fn kiln_options_destroy(options: *mut kiln_options);
    pub fn kiln_sample_add(sample: *mut kiln_sample, dtype: c_int, shape: *const i64, rank: usize,
                           data: *const c_void, size: usize) -> Failure;
    pub fn kiln_compile_file(path: Text, options: *const kiln_options, callbacks: *const kiln_callbacks,
                             out: Out<kiln_artifact>) -> Failure;
    pub fn kiln_compile_memory(model: *const u8, size: usize, options: *const kiln_options,
                               callbacks: *const kiln_callbacks, out: Out<kiln_artifact>) -> Failure;
    pub fn kiln_describe_options(out: Out<c_char>) -> Failure;
    pub fn kiln_describe_compiler(out: Out<c_char>) -> Failure;

    pub fn kiln_artifact_get_data(artifact: *const kiln_artifact) -> *const u8;
    pub fn kiln_artifact_get_size(artifact: *const kiln_artifact) -> usize;
    pub fn kiln_artifact_get_companion_count(artifact: *const kiln_artifact) -> usize;
    pub fn kiln_artifact_get_companion(artifact: *const kiln_artifact, index: usize,
                                       companion: *mut kiln_companion) -> Failure;
    pub fn kiln_artifact_save(artifact: *const kiln_artifact, path: Text) -> Failure;
    pub fn kiln_artifact_describe(artifact: *const kiln_artifact, out: Out<c_char>) -> Failure;
    pub fn kiln_artifact_report(artifact: *const kiln_artifact, format: Text, out: Out<c_char>) -> Failure;
    pub fn kiln_artifact_destroy(artifact: *mut kiln_artifact);

    pub fn kiln_dataset_open(program: *const kiln_program, paths: *const Text, path_count: usize,
                             out: Out<kiln_dataset>) -> Failure;
    pub fn kiln_dataset_get_sample_count(dataset: *const kiln_dataset) -> usize;
    pub fn kiln_dataset_read(dataset: *const kiln_dataset, index: usize, buffers: *const kiln_buffer,
                             buffer_count: usize) -> Failure;
    pub fn kiln_dataset_read_labels(dataset: *const kiln_dataset, path: Text, labels: *mut i64,
                                    sample_count: usize) -> Failure;
    pub fn kiln_dataset_destroy(dataset: *mut kiln_dataset);
    pub fn kiln_compare(a: *const kiln_program, b: *const kiln_program, paths: *const Text, path_count: usize,
                        out: Out<c_char>) -> Failure;
}
