// What a compile gave: its figures, its files and its report.
import type { Artifact, NetInfo, TensorInfo } from "kiln";
import { byId, element } from "./dom.js";

const size = (bytes: number): string => (bytes < 1024 ? `${bytes} B` : `${(bytes / 1024).toFixed(1)} KiB`);

const describe = ({ name, dtype, shape }: TensorInfo): string => `${name}, ${dtype} ${shape.join("×")}`;

function summaryOf(info: NetInfo): [string, string][] {
  const rows: [string, string][] = [
    ["Format", info.format],
    [
      "Input",
      info.inputs
        .filter((input) => input.default === undefined)
        .map(describe)
        .join("; "),
    ],
    ["Output", info.outputs.map(describe).join("; ")],
    ["Memory", info.memory.map(({ space, bytes }) => `${size(bytes)} ${space}`).join(", ")],
  ];
  const footprint = info.footprint as { flash: number } | undefined;
  if (footprint) rows.push(["Flash", `${size(footprint.flash)}, estimated`]);
  const microseconds = info.steps.reduce((sum, step) => sum + (step.estimated_us ?? 0), 0);
  if (microseconds > 0) rows.push(["Time", `${Number((microseconds / 1000).toPrecision(3))} ms, estimated`]);
  const quantization = info.quantization as { outputs?: { cosine: number }[] } | undefined;
  const cosines = quantization?.outputs?.map(({ cosine }) => cosine) ?? [];
  if (cosines.length > 0) rows.push(["Accuracy", `cosine ${Math.min(...cosines).toFixed(4)} with the float model`]);
  return rows;
}

function download(name: string, content: BlobPart): HTMLAnchorElement {
  const file = new Blob([content], { type: "application/octet-stream" });
  return Object.assign(element("a", `${name} (${size(file.size)})`), {
    download: name,
    href: URL.createObjectURL(file),
  });
}

export function showResult({ data, companions, info, report = "" }: Artifact, stem: string, suffix: string): void {
  byId("summary").replaceChildren(
    ...summaryOf(info).flatMap(([key, value]) => [element("dt", key), element("dd", value)]),
  );
  byId("downloads").replaceChildren(
    download(stem + suffix, data),
    ...companions.map((companion) => download(stem + companion.suffix, companion.data)),
    download(`${stem}_report.html`, report),
  );
  for (const id of ["result", "report"]) byId(id).hidden = false;
  byId<HTMLIFrameElement>("report").srcdoc = report;
}

export function clearResult(): void {
  for (const link of byId("downloads").querySelectorAll("a")) URL.revokeObjectURL(link.href);
  for (const id of ["downloads", "notes", "warnings"]) byId(id).replaceChildren();
  for (const id of ["result", "answer", "report"]) byId(id).hidden = true;
}
