// Runs a picture through the compiled network, and shows what it found.
import type { Files, Program, Tensor, TensorInfo } from "kiln";
import { byId, element } from "./dom.js";

function realValues({ data }: Tensor, { scale = 1, zero_point = 0 }: TensorInfo): number[] {
  return Array.from(data as ArrayLike<number | bigint>, (stored) => scale * (Number(stored) - zero_point));
}

/** Draws the input as the network has it, fitted to its size, and returns the factor by which it is enlarged. */
function drawInput(canvas: HTMLCanvasElement, { data }: Tensor, info: TensorInfo, longestSide: number): number {
  const [height, width, channels] = [info.height, info.width, info.channels] as [number, number, number];
  const values = Array.from(data as ArrayLike<number | bigint>, Number);
  const [least, most] =
    info.dtype === "uint8"
      ? [0, 255]
      : [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
  const pixels = new ImageData(width, height);
  pixels.data.fill(255);
  for (let pixel = 0; pixel < width * height; ++pixel) {
    for (let colour = 0; colour < 3; ++colour) {
      const channel = Math.min(colour, channels - 1);
      const value = values[info.layout === "NCHW" ? channel * width * height + pixel : pixel * channels + channel]!;
      pixels.data[4 * pixel + colour] = (255 * (value - least)) / (most - least);
    }
  }
  const small = new OffscreenCanvas(width, height);
  small.getContext("2d")!.putImageData(pixels, 0, 0);
  const zoom = longestSide / Math.max(width, height);
  Object.assign(canvas, { width: width * zoom, height: height * zoom });
  canvas.getContext("2d")!.drawImage(small, 0, 0, canvas.width, canvas.height);
  return zoom;
}

/** Each row is left, top, right, bottom, score, class and any keypoints. */
function drawBoxes(canvas: HTMLCanvasElement, zoom: number, rows: number[][], labels: string[]): string[] {
  const pen = Object.assign(canvas.getContext("2d")!, {
    strokeStyle: "#f97316",
    fillStyle: "#f97316",
    lineWidth: 2,
    font: "bold 14px sans-serif",
  });
  return rows.map(([left = 0, top = 0, right = 0, bottom = 0, score = 0, index = 0], rank) => {
    pen.strokeRect(zoom * left, zoom * top, zoom * (right - left), zoom * (bottom - top));
    pen.fillText(`${rank + 1}`, Math.max(zoom * left, 0) + 4, Math.max(zoom * top, 0) + 16);
    return `${labels[index] ?? `class ${index}`}: ${score.toFixed(2)}`;
  });
}

function bestClasses(scores: number[], labels: string[]): string[] {
  const ranked = [...scores.entries()].sort(([, a], [, b]) => b - a).slice(0, 5);
  return ranked.map(([index, score]) => `${labels[index] ?? `class ${index}`}: ${score.toPrecision(3)}`);
}

export function tryPicture(program: Program, picture: Files): void {
  byId("answer").hidden = true;
  const { inputs, outputs, pipeline } = program.info;
  const sample = program.readSample(picture);
  const session = program.createSession();
  const results = session.run(...sample).map((tensor, index) => realValues(tensor, outputs[index]!));
  session.close();

  const [detections, count] = ["detections", "count"].map((name) =>
    outputs.findIndex((output) => output.name === name),
  );
  const isDetector = pipeline?.detector !== undefined && detections! >= 0;
  const canvas = byId<HTMLCanvasElement>("seen");
  canvas.hidden = inputs[0]?.width === undefined;
  const zoom = canvas.hidden ? 1 : drawInput(canvas, sample[0]!, inputs[0]!, isDetector ? 320 : 112);

  let findings: string[];
  if (isDetector) {
    const width = outputs[detections!]!.shape.at(-1)!;
    const rows = Array.from({ length: results[count!]![0]! }, (_, row) =>
      results[detections!]!.slice(row * width, (row + 1) * width),
    );
    findings = rows.length > 0 ? drawBoxes(canvas, zoom, rows, pipeline.detector!.labels) : ["nothing found"];
  } else if (outputs.length === 1 && outputs[0]!.shape.filter((size) => size > 1).length === 1 && !canvas.hidden) {
    findings = bestClasses(results[0]!, pipeline?.labels ?? []);
  } else {
    const start = (values: number[]): string =>
      values
        .slice(0, 6)
        .map((value) => value.toPrecision(3))
        .join(", ");
    findings = results.map(
      (values, index) => `${outputs[index]!.name}: ${start(values)}${values.length > 6 ? ", …" : ""}`,
    );
  }
  byId("findings").replaceChildren(...findings.map((text) => element("li", text)));
  byId("answer").hidden = false;
}
