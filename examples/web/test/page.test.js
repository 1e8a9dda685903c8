// Opens the page KILN_PAGE as a file in headless Chromium, and holds it to the command KILN_COMMAND.
// With KILN_SCREENSHOTS set to a folder, it saves what it sees there.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { after, afterEach, beforeEach, test } from "node:test";
import { fileURLToPath, pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const demo = fileURLToPath(new URL("../../demo", import.meta.url));
const kiln = (...words) => execFileSync(process.env.KILN_COMMAND, words, { encoding: "utf8", stdio: "pipe" });
const work = await mkdtemp(`${tmpdir()}/kiln-page-`);
const browser = await chromium.launch({
  executablePath: execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
});
let page, surprises;

beforeEach(async () => {
  page = await browser.newPage({ viewport: { width: 1100, height: 900 } });
  surprises = [];
  page.on("request", (request) => /^(file|blob|data):/.test(request.url()) || surprises.push(request.url()));
  page.on("pageerror", (error) => surprises.push(error));
  page.on("console", (message) => message.type() === "error" && surprises.push(message.text()));
  await page.goto(pathToFileURL(process.env.KILN_PAGE).href);
});

afterEach(async ({ name }) => {
  if (process.env.KILN_SCREENSHOTS) await page.screenshot({ path: `${process.env.KILN_SCREENSHOTS}/${name}.png` });
  await page.close();
  assert.deepEqual(surprises, []);
});

after(() => Promise.all([browser.close(), rm(work, { recursive: true })]));

async function start(model, { pictures = `${demo}/calibration`, board, options } = {}) {
  await page.setInputFiles("#model", model);
  await page.selectOption("#normalize", "0to1");
  if (pictures) await page.setInputFiles("#pictures", pictures);
  if (board) await page.selectOption("#board", board);
  if (options) await page.locator("#options").evaluate((area, text) => (area.value = text), JSON.stringify(options));
  await page.click("#compile");
}

async function save(name) {
  const [download] = await Promise.all([page.waitForEvent("download"), page.click(`a[download="${name}"]`)]);
  await download.saveAs(`${work}/${name}`);
  return `${work}/${name}`;
}

async function bestFinding() {
  await page.setInputFiles("#trial", `${demo}/test/0/0019.png`);
  return page.locator("#findings li").first().textContent();
}

test("the demo becomes a kmodel with the command's accuracy", async () => {
  await start(`${demo}/model.onnx`);
  const options = ["--normalize", "0to1", "--firmware", "maixpy", "--calibration", `${demo}/calibration`];
  kiln("compile", `${demo}/model.onnx`, ...options, "-o", `${work}/command.kmodel`);
  const top1 = (file) => JSON.parse(kiln("eval", file, "--data", `${demo}/test`, "--json")).top1;
  assert.equal(top1(await save("model.kmodel")), top1(`${work}/command.kmodel`));
  assert.match(await readFile(await save("model.py"), "utf8"), /model\.kmodel/);
  assert.match(await page.frameLocator("#report").locator("body").textContent(), /conv2d/);
  assert.match(await bestFinding(), /^class 0/);
});

test("source for a microcontroller can be saved and tried", async () => {
  await start(`${demo}/model.onnx`, { board: "Cortex-M4, as C++ source" });
  assert.match(await readFile(await save("model.cpp"), "utf8"), /for the cortex-m4/);
  assert.match(await readFile(await save("model.h"), "utf8"), /model_run/);
  assert.match(await bestFinding(), /^class 0/);
});

test("a wrong file gives a clear error", async () => {
  await start(`${demo}/test/0/0019.png`);
  assert.match(await page.locator("#error:visible").textContent(), /0019\.png: .*ONNX/);
  assert.ok(await page.locator("#result").isHidden());
});

test("a kmodel without pictures has a warning, and goes when a choice changes", async () => {
  await start(`${demo}/model.onnx`, { pictures: null });
  await page.locator("#result").waitFor();
  assert.match(await page.locator("#warnings").textContent(), /KPU is not used/);
  await page.selectOption("#normalize", "n1to1");
  assert.ok(await page.locator("#result").isHidden());
});

test("a compile can be cancelled, and another started", async () => {
  await start(`${demo}/model.onnx`);
  await page.click("#cancel");
  await page.getByText("Cancelled").waitFor();
  assert.ok(await page.locator("#result").isHidden());
  await page.click("#compile");
  await page.locator("#result").waitFor();
});

test("names from a model stay text", async () => {
  // Of the same length as the output's own name, so that the file stays whole.
  const renamed = (await readFile(`${demo}/model.onnx`, "latin1")).replaceAll("logits", "<u>ab<");
  const file = { name: "<u>.onnx", mimeType: "application/octet-stream", buffer: Buffer.from(renamed, "latin1") };
  const options = { "class-names": Array.from({ length: 10 }, (_, i) => `<u>${i}</u>`) };
  await start(file, { pictures: null, board: "Kiln's own runtime", options });
  await page.locator("#summary").getByText("<u>ab<").waitFor();
  assert.match(await bestFinding(), /^<u>0<\/u>/);
  assert.equal(await page.locator("u").count(), 0);
  assert.equal(await page.frameLocator("#report").locator("u").count(), 0);
});
