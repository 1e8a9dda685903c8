//! Quantises the demo model for the K210, and classifies its test pictures in the simulator.
//!
//!     cargo run --example classify ../../examples/demo

use std::path::PathBuf;

use kiln::{Compiler, Dataset, Input, Options, Output};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let demo = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: classify DEMO_FOLDER")?);
    let mut options = Options::new()?;
    options.set("target", "k210")?.set("normalize", "0to1")?.set("calibration", demo.join("calibration"))?;
    let artifact = Compiler::new(&options)
        .on_diagnostic(|diagnostic| eprintln!("{:?}: {}", diagnostic.severity, diagnostic.message))
        .compile_file(demo.join("model.onnx"))?;

    let program = artifact.load()?;
    let mut session = program.session()?;
    let mut pixels = vec![0u8; program.inputs()[0].element_count()];
    let mut scores = vec![0f32; program.outputs()[0].element_count()];
    let pictures = Dataset::open(&program, &[demo.join("test")])?;
    let mut right = 0;
    for (index, label) in pictures.labels(None)?.into_iter().enumerate() {
        pictures.read(index, &mut [Output::new(&mut pixels)])?;
        session.run(&[Input::new(&pixels)], &mut [Output::new(&mut scores)])?;
        let guess = (0..scores.len()).min_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        right += usize::from(guess == Some(label as usize));
    }
    println!("{right} of {} right", pictures.sample_count());
    Ok(())
}
