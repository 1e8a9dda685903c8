use std::cell::Cell;

use kiln::*;

const MODEL: &str = "../../examples/demo/model.onnx";
const PICTURE: &str = "../../examples/demo/test/0/0019.png";

fn scores(session: &mut Session, picture: &[f32]) -> Result<[f32; 10]> {
    let mut scores = [0.0; 10];
    session.run(&[Input::new(picture)], &mut [Output::new(&mut scores)])?;
    Ok(scores)
}

#[test]
fn threads_share_a_program_and_a_pool() -> Result<()> {
    fn shareable<T: Send + Sync>() {}
    shareable::<(Options, Artifact, Program, Dataset, ThreadPool, Error)>();

    let program = Compiler::new(&Options::new()?).compile_file(MODEL)?.load()?;
    let input = &program.inputs()[0];
    assert_eq!((&*input.name, &*input.shape, input.dtype), ("image", &[1, 1, 28, 28][..], DType::F32));
    assert_eq!((input.layout, input.quantization, &input.default), (Some(Layout::Nchw), None, &None));
    let pool = ThreadPool::new(2)?;
    let mut threads = Vec::new();
    for level in [0.1, 0.5, 0.9] {
        let mut session = program.session()?;
        session.set_thread_pool(Some(&pool))?;
        threads.push((level, std::thread::spawn(move || scores(&mut session, &[level; 784]))));
    }
    drop(pool);
    for (level, thread) in threads {
        assert_eq!(thread.join().unwrap()?, scores(&mut program.session()?, &[level; 784])?);
    }
    Ok(())
}

#[test]
fn wrong_types_sizes_and_names_are_errors() -> Result<()> {
    let artifact = Compiler::new(&Options::new()?).compile_file(MODEL)?;
    let mut session = Program::from_static(artifact.bytes().to_vec().leak())?.session()?;
    assert!(scores(&mut session, &[0.0; 783]).unwrap_err().to_string().contains("3136 bytes"));
    let error = session.run(&[Input::new(&[0i32; 784])], &mut [Output::new(&mut [0f32; 10])]).unwrap_err();
    assert_eq!(error, Error::new(ErrorKind::Usage, "tensor \"image\" is F32, not I32"));
    assert!(session.run(&[Input::DEFAULT], &mut [Output::new(&mut [0f32; 10])]).is_err());
    let times = session.profile(&[Input::new(&[0f32; 784])], &mut [Output::new(&mut [0f32; 10])])?;
    assert_eq!(times.len(), artifact.describe()?.matches("\"device\"").count());
    assert_eq!(Program::from_file("absent").unwrap_err().kind(), ErrorKind::File);
    assert_eq!(Options::new()?.set("target", "a\0b").unwrap_err().kind(), ErrorKind::Usage);

    let mut told = Vec::new();
    let error = Compiler::new(&Options::new()?).on_diagnostic(|d| told.push(d)).compile_bytes(b"junk").unwrap_err();
    assert_eq!((told[0].severity, &told[0].message, &told[0].node), (Severity::Error, &error.to_string(), &None));
    Ok(())
}

#[test]
fn a_stage_file_compiles_onward_and_compares() -> Result<()> {
    let mut options = Options::new()?;
    let whole = Compiler::new(options.set_json(r#"{"normalize": "0to1"}"#, ".")?).compile_file(MODEL)?;
    let stage = Compiler::new(options.set("stop-after", "optimized")?).compile_file(MODEL)?;
    assert_eq!(Compiler::new(&Options::new()?).compile_bytes(stage.bytes())?.bytes(), whole.bytes());
    assert!(compare(&stage.load()?, &whole.load()?, &[PICTURE])?.contains("\"layers\""));
    assert!(whole.report("html")?.contains("</html>"));
    assert!(whole.companions()?.is_empty());
    Ok(())
}

#[test]
fn samples_come_through_a_callback_whose_error_comes_back() -> Result<()> {
    let mut options = Options::new()?;
    options.set("output-name", "net.kmodel")?;
    let artifact = Compiler::new(&options)
        .samples(4, |index, mut sample| {
            let stripes: Vec<f32> = (0..784).map(|pixel| (pixel / (index + 2) % 2) as f32).collect();
            sample.add(&[1, 1, 28, 28], &stripes)
        })
        .compile_file(MODEL)?;
    assert!(artifact.describe()?.contains(r#""device":"kpu""#));

    let mine = Error::new(ErrorKind::File, "the camera is off");
    assert_eq!(Compiler::new(&options).samples(4, |_, _| Err(mine.clone())).compile_file(MODEL).unwrap_err(), mine);
    Ok(())
}

#[test]
fn a_compile_stops_on_request_and_on_a_panic() -> Result<()> {
    let options = Options::new()?;
    let stages = Cell::new(0);
    let compiler = Compiler::new(&options).on_progress(|_, _| stages.set(stages.get() + 1));
    let error = compiler.cancel_if(|| stages.get() == 2).compile_file(MODEL).unwrap_err();
    assert_eq!((error.kind(), stages.get()), (ErrorKind::Cancelled, 2));

    let panic =
        std::panic::catch_unwind(|| Compiler::new(&options).on_progress(|_, _| panic!("mine")).compile_file(MODEL));
    assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"mine"));
    Ok(())
}

#[test]
fn state_is_saved_restored_and_reset() -> Result<()> {
    fn next(session: &mut Session) -> Result<f32> {
        let mut score = [0f32];
        session.run(&[Input::new(&[0f32; 320])], &mut [Output::new(&mut score)])?;
        Ok(score[0])
    }
    let mut options = Options::new()?;
    options.set("state", "history=next_history")?.set("state", "memory=next_memory")?;
    let program = Compiler::new(&options).compile_file("../../examples/wake_word/model.onnx")?.load()?;
    let (mut session, mut other) = (program.session()?, program.session()?);
    let first = next(&mut session)?;
    let saved = session.save_state()?;
    let second = next(&mut session)?;
    assert_ne!(first, second);
    other.restore_state(&saved)?;
    assert_eq!(next(&mut other)?, second);
    other.reset_state()?;
    assert_eq!(next(&mut other)?, first);
    assert_eq!(other.restore_state(&saved[1..]).unwrap_err().kind(), ErrorKind::Usage);
    Ok(())
}
