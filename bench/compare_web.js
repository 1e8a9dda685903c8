// Times the npm package in turns with onnxruntime-web, on one thread, and prints a Markdown table.
// usage: compare_web.js ZOO_FOLDER
import { readdir, readFile } from "node:fs/promises";
import { compile, load, readFiles } from "kiln";
import * as ort from "onnxruntime-web";

const [turns, turnMilliseconds] = [7, 300];
const floatTolerance = 1e-3; // Of the largest magnitude.

const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

async function timeOneTurn(run) {
  const times = [];
  for (const end = performance.now() + turnMilliseconds; performance.now() < end;) {
    const start = performance.now();
    await run();
    times.push(performance.now() - start);
  }
  return median(times);
}

function agree(ours, theirs) {
  const largest = theirs.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
  return (
    ours.length === theirs.length && ours.every((value, i) => Math.abs(value - theirs[i]) <= floatTolerance * largest)
  );
}

async function compare(folder) {
  const model = await readFile(`${folder}/model.onnx`);
  const program = await load((await compile(model)).data);
  const [input] = program.readSample(await readFiles(`${folder}/case_0/input_0.npy`));
  const session = program.createSession();
  const peer = await ort.InferenceSession.create(model, { logSeverityLevel: 3 });
  const feeds = { [peer.inputNames[0]]: new ort.Tensor("float32", input.data, input.shape) };
  const expected = await peer.run(feeds);
  if (!session.run(input).every(({ data }, i) => agree(data, expected[peer.outputNames[i]].data)))
    throw new Error(`${folder}: the results differ`);

  // The engine optimises hot code in the background, so the first turn does not count.
  const [ours, theirs] = [[], []];
  for (let turn = 0; turn <= turns; ++turn) {
    ours.push(await timeOneTurn(() => session.run(input)));
    theirs.push(await timeOneTurn(() => peer.run(feeds)));
  }
  return [median(ours.slice(1)), median(theirs.slice(1))];
}

ort.env.wasm.numThreads = 1;
const zoo = process.argv[2];
const ratios = [];
console.log(`| Model | Kiln, ms | onnxruntime-web ${ort.env.versions.web}, ms | Ratio |\n|---|--:|--:|--:|`);
for (const name of (await readdir(zoo)).filter((entry) => !entry.includes("."))) {
  const { format, precision } = JSON.parse(await readFile(`${zoo}/${name}/model.json`));
  if (format !== "onnx" || precision !== "float32") continue;
  const [ours, theirs] = await compare(`${zoo}/${name}`);
  ratios.push(theirs / ours);
  console.log(`| ${name} | ${ours.toFixed(2)} | ${theirs.toFixed(2)} | ${ratios.at(-1).toFixed(2)}x |`);
}
const mean = Math.exp(ratios.reduce((sum, ratio) => sum + Math.log(ratio), 0) / ratios.length);
console.log(`| Geometric mean | | | ${mean.toFixed(2)}x |`);
