// Runs against the installed package. KILN_CHECKOUT is where the demo and the tests' models are.
import assert from "node:assert/strict";
import { readdir, readFile } from "node:fs/promises";
import { test } from "node:test";
import { compile, describeCompiler, describeOptions, load, readFiles } from "kiln";

const checkout = process.env.KILN_CHECKOUT;
const demo = `${checkout}/examples/demo`;
const model = await readFile(`${demo}/model.onnx`);
const { example } = JSON.parse(await readFile(`${demo}/pytorch_results.json`));
const picture = await readFiles(`${demo}/${example.image}`);
const forK210 = { normalize: "0to1", "output-name": "net.kmodel", calibration: `${demo}/calibration` };
const calibration = await readFiles(forK210.calibration);

/** `tolerance` is a fraction of the largest magnitude. */
function assertClose(actual, expected, tolerance) {
  assert.equal(actual.length, expected.length);
  const allowed = tolerance * expected.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
  expected.forEach((value, i) => assert.ok(Math.abs(actual[i] - value) <= allowed, `${actual[i]} is not ${value}`));
}

async function assertPyTorchResult({ data }, tolerance) {
  const program = await load(data);
  assertClose(program.createSession().run(...program.readSample(picture))[0].data, example.logits, tolerance);
}

/** The data of a little-endian .npy. */
async function readArray(path, Type) {
  const file = await readFile(path);
  return new Type(Uint8Array.from(file.subarray(10 + file.readUInt16LE(8))).buffer);
}

test("the CPU gives PyTorch's result", async () => {
  await assertPyTorchResult(await compile(model, { normalize: "0to1" }), 1e-5);
});

test("a kmodel comes with its script, its report and rising progress", async () => {
  const fractions = [];
  const settings = { files: calibration, report: "html", onProgress: (_, fraction) => fractions.push(fraction) };
  const artifact = await compile(model, { ...forK210, firmware: "maixpy", jobs: 2 }, settings);
  await assertPyTorchResult(artifact, 0.03);
  assert.deepEqual(
    artifact.companions.map(({ suffix }) => suffix),
    [".py"],
  );
  assert.match(artifact.report, /<html/);
  assert.deepEqual(
    fractions,
    fractions.toSorted((a, b) => a - b),
  );
  assert.equal(fractions.at(-1), 1);
});

test("samples may be tensors", async () => {
  const program = await load((await compile(model, { normalize: "0to1" })).data);
  const samples = Object.entries(calibration).map(([path, data]) => program.readSample({ [path]: data }));
  await assertPyTorchResult(await compile(model, { normalize: "0to1", target: "k210" }, { samples }), 0.03);
  const wrong = [[{ dtype: "uint8", shape: [2], data: new Uint8Array(2) }]];
  await assert.rejects(compile(model, { normalize: "0to1" }, { samples: wrong }), { name: "KilnError" });
});

test("a signal or an exception in a callback stops a compile", async () => {
  const controller = new AbortController();
  let calls = 0;
  const onProgress = () => (++calls, controller.abort());
  const { signal } = controller;
  await assert.rejects(compile(model, forK210, { files: calibration, signal, onProgress }), { name: "AbortError" });
  assert.equal(calls, 1);
  await assert.rejects(compile(model, {}, { signal }), { name: "AbortError" });
  await assert.rejects(compile(model, {}, { onProgress: () => assert.fail("mine") }), /mine/);
});

test("errors have a code, and name their cause", async () => {
  const damagedPicture = { "a.png": Object.values(picture)[0].subarray(0, 100) };
  await assert.rejects(compile(new TextEncoder().encode("no model")), { name: "KilnError", message: /ONNX/ });
  await assert.rejects(compile(model, { normalise: "0to1" }), { code: "usage", message: /normalise/ });
  await assert.rejects(compile(model, forK210), { code: "file", message: /calibration/ });
  await assert.rejects(compile("model.onnx"), { code: "file", message: /only the files that it is given/ });
  await assert.rejects(compile(model, {}, { files: readFiles() }), { code: "usage", message: /await/ });
  await assert.rejects(load("net.kiln"), { code: "usage", message: /bytes/ });
  const { data } = await compile(model, { normalize: "0to1" });
  await assert.rejects(load(data.subarray(0, 1000)), { code: "invalid" });

  const program = await load(data);
  assert.throws(() => program.readSample(damagedPicture), { code: "invalid", message: /a\.png/ });
  assert.throws(() => program.readSample(data), { code: "usage", message: /each path/ });
  assert.throws(() => program.specialize(5.5), { code: "usage", message: /whole/ });
  const session = program.createSession();
  program.close();
  assert.throws(() => program.createSession(), /closed/);
  assert.throws(() => session.run(new Float32Array(784)), /takes Uint8Array of 784, not Float32Array/);
  assert.throws(() => session.run(), /'image' was not given/);
  assert.deepEqual(session.run(new Uint8ClampedArray(784))[0].shape, [1, 10]);
});

test("it describes its options and targets", async () => {
  assert.ok("calibration" in (await describeOptions()).properties);
  assert.match(JSON.stringify(await describeCompiler()), /k210/);
});

test("each kernel of the first release's files gives the outputs that it gave", async () => {
  const released = `${checkout}/tests/released/v1`;
  for (const name of await readdir(released)) {
    const program = await load(await readFile(`${released}/${name}/file.kiln`));
    const inputs = (await readdir(`${released}/${name}`)).filter((file) => file.startsWith("input_"));
    const sample = program.readSample(await readFiles(...inputs.map((file) => `${released}/${name}/${file}`)));
    for (const [i, { dtype, data }] of program
      .createSession()
      .run(...sample)
      .entries()) {
      const expected = await readArray(`${released}/${name}/output_${i}.npy`, data.constructor);
      if (dtype === "float32") assertClose(data, expected, 1e-4);
      else assert.deepEqual(data, expected, name);
    }
  }
});

test("a session keeps state, which can be saved, restored and reset", async () => {
  const wakeWord = await readFile(`${checkout}/examples/wake_word/model.onnx`);
  const program = await load((await compile(wakeWord, { state: ["history=next_history", "memory=next_memory"] })).data);
  const session = program.createSession();
  const frame = new Float32Array(program.info.inputs[0].shape.reduce((a, b) => a * b)).map((_, i) => Math.sin(i));
  const first = session.run(frame);
  const saved = session.saveState();
  const second = session.run(frame);
  assert.notDeepEqual(second, first);
  session.restoreState(saved);
  assert.deepEqual(session.run(frame), second);
  session.resetState();
  assert.deepEqual(session.run(frame), first);
});
