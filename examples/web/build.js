// Puts the page, its script, the worker and the module in one HTML file, which opens without a server.
// usage: build.js OUT.html
import { readdir, readFile, writeFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";

const here = (name) => fileURLToPath(new URL(name, import.meta.url));

async function bundle(entry, define = {}) {
  const settings = { bundle: true, minify: true, write: false, absWorkingDir: here(".") };
  const { outputFiles } = await build({
    ...settings,
    entryPoints: [entry],
    define: { "import.meta.url": '""', ...define },
  });
  return outputFiles[0].text;
}

const wasm = await readFile(new URL(import.meta.resolve("kiln/kiln.wasm")));
const licences = fileURLToPath(new URL("licences", import.meta.resolve("kiln/kiln.wasm")));
const notices = (await readdir(licences, { recursive: true, withFileTypes: true })).filter((entry) => entry.isFile());
const texts = await Promise.all(notices.map(({ parentPath, name }) => readFile(`${parentPath}/${name}`, "utf8")));
const parts = {
  licences: [...new Set(texts)].join("\n\n").replaceAll("&", "&amp;").replaceAll("<", "&lt;"),
  style: await bundle("./src/page.css"),
  wasm: gzipSync(wasm, { level: 9 }).toString("base64"),
  script: await bundle("./src/page.ts", { WORKER_SOURCE: JSON.stringify(await bundle("kiln/worker")) }),
};
const page = await readFile(here("src/page.html"), "utf8");
await writeFile(
  process.argv[2],
  page.replace(/\/\* (licences|style|wasm|script) \*\//g, (_, name) => parts[name]),
);
