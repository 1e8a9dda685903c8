// Compiles the demo model for the CPU and for the K210, and classifies a picture with each. usage: example.js DEMO_FOLDER
import { compile, load, readFiles } from "kiln";

const demo = process.argv[2];
const files = await readFiles(`${demo}/model.onnx`, `${demo}/calibration`);
const picture = await readFiles(`${demo}/test/0/0019.png`);

for (const target of [{ target: "cpu" }, { target: "k210", calibration: `${demo}/calibration` }]) {
  const artifact = await compile(`${demo}/model.onnx`, { normalize: "0to1", ...target }, { files });
  const program = await load(artifact.data);
  const [scores] = program.createSession().run(...program.readSample(picture));
  console.log(`${artifact.info.format}: class ${scores.data.indexOf(Math.max(...scores.data))}`);
}
