use std::fmt;

/// What a call that can fail gives.
pub type Result<T> = std::result::Result<T, Error>;

/// The sort of failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or option is wrong.
    Usage,
    /// A file cannot be read or written.
    File,
    /// A model, compiled file or sample is damaged.
    Invalid,
    /// It is valid, but Kiln or the target cannot handle it.
    Unsupported,
    /// It does not fit a memory or a limit, or the host is out of memory.
    TooLarge,
    /// A fault in Kiln.
    Internal,
    /// A callback asked to stop.
    Cancelled,
}

/// Its text names the file or node, the cause and the way out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// For a callback to fail with.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// The sort of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
