// Draws the report from its JSON. Text from the model reaches the page only as text nodes, never as markup.
"use strict";

const read = (id) => JSON.parse(document.getElementById(id).textContent);
const report = read("data");
const { steps, inputs, outputs, quantization } = report;
const POOR_DB = 15;

// ---- Elements and numbers

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) element.append(child);
  }
  return element;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const faint = (...text) => html("span", { class: "faint" }, text);
const name = (text) => html("span", { class: "name" }, text);
const key = (text, colour, shape = "") => html("span", { class: `key ${shape}`, style: `--colour:${colour}` }, text);
const section = (id, title, ...body) => html("section", { id }, html("h2", {}, title), body);

function table(headings, rows) {
  if (rows.length === 0) return null;
  const row = (tag) => (cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  return html("div", { class: "scroll" }, html("table", {}, row("th")(headings), rows.map(row("td"))));
}

const sum = (values) => values.reduce((a, b) => a + b, 0);
const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const brief = (number) => String(Number(number.toPrecision(3)));
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const percent = (part, whole) => `${part === whole ? 100 : Math.floor((1000 * part) / whole) / 10}%`;
const shape = (dimensions) => dimensions.join("×") || "scalar";
const precise = (values) => [values].flat().map((value) => Number(value.toPrecision(6))).join(", ");

function scaled(number, base, units) {
  const power = Math.min(Math.floor(Math.log(Math.max(number, 1)) / Math.log(base) + 1e-9), units.length - 1);
  const value = number / base ** power;
  return `${value >= 100 ? Math.round(value) : brief(value)}${units[power]}`;
}
const bytes = (count) => scaled(count, 1024, [" B", " KiB", " MiB", " GiB"]);
const time = (microseconds) => scaled(microseconds, 1000, [" µs", " ms", " s"]);
const count = (number) => scaled(number, 1000, ["", " k", " M", " G"]);

// ---- The graph. Its nodes are the inputs, the steps in the order in which they run, and the outputs.

// An accelerator has the warm colour, and the last resort the cool one.
function colourOf(device) {
  const index = report.devices.indexOf(device);
  if (index < 0) return "var(--none)";
  return `var(--device${index === report.devices.length - 1 ? 1 : [0, 2, 3][index % 3]})`;
}

const timeOf = (step) => step.measured_us ?? step.estimated_us ?? 0;
const totalTime = sum(steps.map(timeOf));
const timeKind = steps.some((step) => "measured_us" in step) ? "measured" : "estimated";
const layerBytes = new Map((report.layers_in_file ?? []).map((layer) => [layer.name, layer.bytes]));
const isTransfer = (step) => report.devices.length > 1 && ["copy", "upload"].includes(step.op);
const isFallback = (step) => report.devices.indexOf(step.device) > 0 && step.notes?.length > 0;

const boundary = (op) => (tensor) => ({ ...tensor, op, output_shapes: [tensor.shape], colour: "var(--boundary)" });
const nodes = [
  ...inputs.map(boundary("input")),
  ...steps.map((step, index) => ({ ...step, index, colour: colourOf(step.device) })),
  ...outputs.map(boundary("output")),
];
const placeOfStep = (index) => inputs.length + index;
const isStep = (node) => "index" in node;

// As in a drawing of commits: a node keeps its lane until its last reader, and takes the lowest one that is free.
function assignLanes() {
  nodes.forEach((node, place) => {
    node.sources = [...(node.from_inputs ?? []), ...(node.from_steps ?? []).map(placeOfStep)];
    node.lastReader = place;
    for (const source of node.sources) nodes[source].lastReader = place;
  });
  const busyUntil = [];
  nodes.forEach((node, place) => {
    const own = node.sources.map((source) => nodes[source].lane).filter((lane) => busyUntil[lane] <= place);
    const free = busyUntil.findIndex((until) => until <= place);
    node.lane = own.length > 0 ? Math.min(...own) : free >= 0 ? free : busyUntil.length;
    busyUntil[node.lane] = node.lastReader;
  });
  return Math.max(busyUntil.length, 1);
}
const laneCount = assignLanes();

// A layer's error belongs to the last step that computes under its name.
function assignErrors() {
  const byName = new Map();
  for (const node of nodes.filter(isStep)) {
    if (!byName.has(node.name) || (!isTransfer(node) && node.op !== "convert")) byName.set(node.name, node);
  }
  for (const layer of quantization?.layers ?? []) {
    if (byName.has(layer.name) && layer.snr_db !== null) byName.get(layer.name).snr_db = layer.snr_db;
  }
}
assignErrors();

// point(place, lane) gives "x,y", so one drawing serves both directions.
function drawGraph(point, radius) {
  const edges = nodes.flatMap((node, place) =>
    node.sources.map((source) => {
      const [from, to] = [nodes[source].lane, node.lane];
      const bend = `C${point(place - 0.4, from)} ${point(place - 0.6, to)} ${point(place, to)}`;
      return svg("path", { class: "edge", d: `M${point(source, from)} L${point(place - 1, from)} ${bend}` });
    }),
  );
  const marks = nodes.map((node, place) => {
    const look = {
      class: "node",
      transform: `translate(${point(place, node.lane)})`,
      style: `fill:${isTransfer(node) ? "var(--card)" : node.colour}; stroke:${node.colour}; stroke-width:${radius / 3}`,
    };
    if (isStep(node)) return svg("circle", { ...look, r: radius });
    return svg("rect", { ...look, x: -radius, y: -radius, width: 2 * radius, height: 2 * radius, rx: 1 });
  });
  return [edges, marks];
}

// ---- Tracks of the timeline. Each has a title, a height, labels on its axis, and draw(x), where x(place) is the
// middle of a node's column.

const column = (x) => x(1) - x(0);

function graphTrack(width) {
  const pitch = Math.min(width >= 20 ? 22 : 12, 220 / laneCount);
  const top = width >= 34 ? 26 : 12;
  return {
    title: "Graph",
    height: top + laneCount * pitch - pitch / 2,
    labels: [],
    draw: (x) => [
      drawGraph((place, lane) => `${x(place)},${top + lane * pitch}`, Math.min(6, 0.36 * width, 0.36 * pitch)),
      width >= 34 &&
        nodes.map((node, place) =>
          svg("text", { x: x(place), y: 10, "text-anchor": "middle" }, node.op.slice(0, Math.floor(width / 5.8))),
        ),
    ],
  };
}

function barTrack(title, note, valueOf, colourOfBar, format, limit) {
  const height = 72;
  const top = largest(nodes.map((node) => valueOf(node) ?? 0));
  if (top === 0) return null;
  const y = (value) => height * (1 - Math.max(value, top / height) / top);
  const bar = (x) => (node, place) => {
    const value = valueOf(node);
    if (value === undefined) return null;
    const width = Math.min(0.76 * column(x), 26);
    const box = { x: x(place) - width / 2, y: y(value), width, height: height - y(value) };
    return svg("rect", { ...box, class: "value", style: `fill:${colourOfBar(node)}` });
  };
  const limits = limit < top ? [limit] : [];
  return {
    title, note, height,
    labels: [[0, format(top)], ...limits.filter((value) => y(value) > 12).map((value) => [y(value), format(value)])],
    draw: (x) => [nodes.map(bar(x)), limits.map((value) => rule("limit", y(value)))],
  };
}

const rule = (look, y) => svg("line", { class: look, x1: 0, x2: "100%", y1: y, y2: y });

function memoryTrack(memory) {
  const buffers = report.buffers.filter((buffer) => buffer.space === memory.space);
  if (buffers.length === 0) return null;
  const height = 110;
  const top = largest([memory.bytes, ...buffers.map((buffer) => buffer.offset + buffer.bytes)]);
  const y = (offset) => height * (1 - offset / top);
  const block = (x) => (buffer) => {
    const first = buffer.first_step < 0 ? 0 : placeOfStep(buffer.first_step);
    const last = buffer.last_step < steps.length ? placeOfStep(buffer.last_step) : nodes.length - 1;
    const colour = { temporary: nodes[first].colour, scratch: "var(--edge)" }[buffer.kind] ?? "var(--boundary)";
    const box = {
      x: x(first - 0.44),
      y: Math.min(y(buffer.offset + buffer.bytes), height - 1),
      width: x(last + 0.44) - x(first - 0.44),
      height: Math.max((height * buffer.bytes) / top - 0.6, 1),
    };
    return svg("rect", { ...box, class: "buffer", style: `fill:${colour}; fill-opacity:.5; stroke:${colour}; stroke-width:.5` },
      svg("title", {}, `${buffer.kind}: ${bytes(buffer.bytes)} at ${buffer.offset}, from ${nodes[first].name}`));
  };
  return {
    title: `${memory.space} memory`, note: "by address", height,
    labels: [[0, bytes(top)], [height - 8, "0"]],
    draw: (x) => buffers.map(block(x)),
  };
}

// ---- Choosing a node

const choosers = [];
function choose(place) {
  for (const chooser of choosers) chooser(place);
}

function describe(node) {
  const live = (space) =>
    sum(report.buffers
      .filter((buffer) => buffer.space === space && buffer.first_step <= node.index && node.index <= buffer.last_step)
      .map((buffer) => buffer.bytes));
  const facts = [
    [node.input_shapes ?? [], node.output_shapes].map((shapes) => shapes.map(shape).join(", ")).filter(Boolean).join(" → "),
    node.output_types?.[0].dtype ?? node.dtype,
    node.macs > 0 && `${count(node.macs)} MACs`,
    timeOf(node) > 0 && `${time(timeOf(node))} ${timeKind} (${percent(timeOf(node), totalTime)})`,
    node.file_bytes > 0 && `${bytes(node.file_bytes)} of the file, and ${bytes(layerBytes.get(node.name))} with its layer's other steps`,
    "snr_db" in node && `${node.snr_db.toFixed(1)} dB SNR`,
    ...report.memory.map(({ space }) => live(space) > 0 && `${bytes(live(space))} in ${space} buffers`),
  ];
  const what = isStep(node) ? `Step ${node.index}: ${node.op}${node.device ? ` on the ${node.device}` : ""}` : node.op;
  return [
    html("p", {}, html("b", {}, key(what, node.colour, isStep(node) ? "" : "square")), " ", name(node.name)),
    html("p", { class: "faint" }, facts.filter(Boolean).join("  ·  ")),
    (node.notes ?? []).map((note) => html("p", {}, note)),
  ];
}

// ---- Sections

function header() {
  const title = read("title") || "Kiln report";
  document.title = title;
  const widths = report.bits === 32 ? "float" : `${report.bits}-bit weights, ${report.activation_bits}-bit activations`;
  const kind = report.stage === "generated" ? report.format : `${report.stage} graph`;
  const facts = [report.target && `target ${report.target}`, kind, widths, plural(steps.length, "step"),
    report.firmware && `runs on ${report.firmware.join(", ")}`];
  return [html("h1", {}, title), html("p", { class: "faint" }, facts.filter(Boolean).join("  ·  "))];
}

function tiles() {
  const tile = (label, value, note, look = "") =>
    html("div", { class: "tile" }, faint(label), html("b", { class: look }, value), faint(note));
  const macs = sum(steps.map((step) => step.macs));
  const [preferred] = report.devices;
  const accelerated = sum(steps.filter((step) => step.device === preferred).map((step) => step.macs));
  const worst = quantization?.outputs.reduce((a, b) => (b.loss > a.loss ? b : a), quantization.outputs[0]);
  return html("div", { class: "tiles" },
    totalTime > 0 && tile("Time", time(totalTime), timeKind === "measured" ? "measured on the machine that compiled, on one thread" : "estimated, not measured"),
    tile("Multiply-accumulates", count(macs), report.devices.length > 1 && macs > 0 && `${percent(accelerated, macs)} on the ${preferred}`),
    report.memory.map((memory) =>
      tile(`${memory.space} memory`, bytes(memory.bytes), "lower_bound" in memory && `lower bound ${bytes(memory.lower_bound)}`)),
    tile("File", bytes(report.file_bytes)),
    worst && tile("Loss against float", worst.loss.toFixed(3),
      `worst output, ${plural(quantization.samples, "sample")}`, worst.loss <= 0.4 ? "" : "bad"));
}

function timeline() {
  const [labelWidth, gap] = [150, 16];
  const axis = svg("svg", { width: labelWidth });
  const view = html("div", { class: "scroll" });
  const detail = html("div", { id: "detail" });
  let [zoom, chosen, cursor, width] = [1, 0, null, 0];

  function draw() {
    width = Math.max(Math.floor(view.clientWidth) / nodes.length, 2) * zoom;
    const x = (place) => (place + 0.5) * width;
    const tracks = [
      graphTrack(width),
      barTrack("Time", timeKind, (node) => timeOf(node) || undefined, (node) => node.colour, time) ??
        barTrack("Work", "MACs", (node) => node.macs || undefined, (node) => node.colour, count),
      barTrack("Signal to noise", "higher is better", (node) => ("snr_db" in node ? Math.min(node.snr_db, 60) : undefined),
        (node) => (node.snr_db < POOR_DB ? "var(--bad)" : "var(--good)"), (db) => `${Math.round(db)} dB`, POOR_DB),
      ...report.memory.map(memoryTrack),
    ].filter(Boolean);

    let height = 4;
    const [labels, drawings] = [[], []];
    for (const track of tracks) {
      const at = { transform: `translate(0,${height})`, "data-track": track.title };
      labels.push(svg("g", at,
        svg("text", { class: "track", y: 10 }, track.title), svg("text", { y: 25 }, track.note),
        track.labels.map(([y, text]) => svg("text", { x: labelWidth - 6, y: y + 8, "text-anchor": "end" }, text))));
      drawings.push(svg("g", at, rule("grid", track.height + 0.5), track.draw(x)));
      height += track.height + gap;
    }
    const every = [1, 2, 5, 10, 20, 50, 100, 200, 500].find((n) => n * width >= 30) ?? 1000;
    const ticks = steps.map((_, i) => i % every === 0 && svg("text", { x: x(placeOfStep(i)), y: height, "text-anchor": "middle" }, i));
    cursor = svg("rect", { class: "cursor", width, height: height + 4 });
    axis.replaceChildren();
    fill(axis, { height: height + 4 }, [labels, svg("text", { x: labelWidth - 6, y: height, "text-anchor": "end" }, "step")]);
    const point = (event) => choose(Math.min(Math.floor(event.offsetX / width), nodes.length - 1));
    view.replaceChildren(svg("svg", { width: width * nodes.length, height: height + 4, mousemove: point, click: point }, cursor, drawings, ticks));
    choose(chosen);
  }

  const zoomBy = (factor) => () => {
    zoom = Math.min(Math.max(zoom * factor, 1), 32);
    draw();
    view.scrollLeft = chosen * width - view.clientWidth / 2;
  };
  choosers.push((place) => {
    chosen = place;
    cursor.setAttribute("x", place * width);
    detail.replaceChildren();
    fill(detail, {}, describe(nodes[place]));
  });
  chosen = nodes.reduce((slowest, node, place) => (timeOf(node) > timeOf(nodes[slowest]) ? place : slowest), 0);
  addEventListener("resize", draw);
  addEventListener("DOMContentLoaded", draw);

  return html("section", { id: "timeline" },
    html("div", { class: "bar" },
      html("h2", {}, "One run, step by step"),
      report.devices.map((device) => key(device, colourOf(device))),
      steps.some(isTransfer) && key("copy between memories", colourOf(report.devices[0]), "hollow"),
      key("input or output", "var(--boundary)", "square"),
      report.buffers.some((buffer) => buffer.kind === "scratch") && key("scratch", "var(--edge)", "square"),
      html("span", {}, html("button", { click: zoomBy(0.5), "aria-label": "Zoom out" }, "−"), " ",
        html("button", { click: zoomBy(2), "aria-label": "Zoom in" }, "+"))),
    html("div", { class: "timeline" }, axis, view),
    detail);
}

function contract() {
  const remarks = (tensor) => [
    tensor.layout && `${tensor.width} wide, ${tensor.height} high, ${plural(tensor.channels, "channel")}`,
    tensor.pixel_coding,
    tensor.bgr && "RGB to BGR is compiled in",
    tensor.mean && `(pixel − ${precise(tensor.mean)}) / ${precise(tensor.std)} is compiled in`,
    tensor.fit && `fit pictures by ${tensor.fit}`,
    tensor.default && `by default ${precise(tensor.default)}`,
  ].filter(Boolean).join("; ");
  const encoding = ({ scale, zero_point, axis }) =>
    Array.isArray(scale) ? `a scale for each index on axis ${axis}` : scale && `real = ${precise(scale)} × (q − ${zero_point})`;
  const row = (role) => (tensor) =>
    [tensor.kept ? "kept" : role, name(tensor.name), `${tensor.dtype} ${shape(tensor.shape)} ${tensor.layout ?? ""}`, encoding(tensor), remarks(tensor)];
  const { steps: operators = [], detector } = report.pipeline ?? {};
  const site = { network: "in the network", folded: "folded in, at no cost", caller: html("b", {}, "the caller's job") };

  return section("contract", "Inputs and outputs",
    table(["", "Name", "Type", "Encoding", ""], [...inputs.map(row("input")), ...outputs.map(row("output"))]),
    report.accelerator_input && html("p", {}, `The first layer on the ${report.devices[0]} takes ${shape(report.accelerator_input)}.`),
    report.tags.map((tag) => html("p", {}, html("b", {}, tag.name), `: ${tag.consequence}.`)),
    (report.notes ?? []).map((note) => html("p", { class: "faint" }, note)),
    operators.length > 0 && html("h3", {}, "Around the network"),
    table(["Operator", "Where", ""], operators.map(({ op, where, detail }) => [op, where === "caller" ? site.caller.cloneNode(true) : site[where] ?? where, detail])),
    detector && html("h3", {}, `Scores from ${precise(detector.score_threshold)}, overlap up to ${precise(detector.iou_threshold)}, room for ${detector.capacity}`),
    table(["Head", "Cells", "Bits", "Encoding", "Least value that passes"],
      (detector?.heads ?? []).map((head, i) => [i, head.cells, head.bits, encoding(head), head.threshold])));
}

// The steps that share each note, with the costliest note first.
function notes(id, title, heading, applies) {
  const groups = new Map();
  for (const node of nodes.filter((one) => isStep(one) && applies(one))) {
    for (const note of node.notes ?? []) {
      if (!groups.has(note)) groups.set(note, []);
      groups.get(note).push(node);
    }
  }
  const cost = (group) => sum(group.map(timeOf));
  const link = (node) => [html("a", { href: `#step${node.index}`, click: () => choose(placeOfStep(node.index)) }, node.index), " "];
  const rows = [...groups].sort(([, a], [, b]) => cost(b) - cost(a)).map(([note, group]) =>
    [note, [...new Set(group.map((node) => node.op))].join(", "), cost(group) > 0 && percent(cost(group), totalTime), group.map(link)]);
  return rows.length > 0 && section(id, title, table([heading, "Ops", "Time", "Steps"], rows));
}

function errors() {
  if (!quantization) return null;
  const fixed = (number, digits) => (number ?? NaN).toFixed(digits);
  const worst = [...quantization.layers].sort((a, b) => a.snr_db - b.snr_db).slice(0, 5);
  return section("errors", "What quantisation lost",
    html("p", { class: "faint" }, `Against the float network on ${plural(quantization.samples, quantization.held_out ? "held-out sample" : "calibration sample")}, with ${quantization.ranges} ranges. ` +
      "A layer's figure includes the error of those before it."),
    table(["Output", "Loss", "Cosine", "Relative error"], quantization.outputs.map((output) => [name(output.name), fixed(output.loss, 4), fixed(output.cosine, 4), fixed(output.error, 4)])),
    table(["Noisiest layers", "Op", "Signal to noise"], worst.map((layer) => [name(layer.name), layer.op, `${fixed(layer.snr_db, 1)} dB`])),
    table(["Kept in float"], quantization.float_layers.map((layer) => [name(layer)])));
}

function listing() {
  const rowHeight = 26;
  const pitch = Math.min(14, 200 / laneCount);
  const slowest = largest(steps.map(timeOf));
  // A converter joins the names of all that it fused with semicolons, and the end of a path tells the most.
  const shortName = (text) => text.split(";")[0].replace(/^.+(.{40})$/su, "…$1");
  const columns = [
    { title: "Step", width: 48, look: "number faint", cell: (node) => node.index },
    { title: "Op", width: 120, cell: (node) => node.op },
    report.devices.length > 1 && { title: "Device", width: 62, cell: (node) => node.device },
    { title: "Name", look: "name", cell: (node) => shortName(node.name), hint: (node) => node.name },
    { title: "Result", width: 190, cell: (node) => [node.output_shapes.map(shape).join(", "), " ", faint(node.output_types?.[0].dtype ?? node.dtype)] },
    { title: "MACs", width: 70, look: "number", cell: (node) => node.macs > 0 && count(node.macs) },
    layerBytes.size > 0 && { title: "Layer in file", width: 88, look: "number", cell: (node) => "file_bytes" in node && bytes(layerBytes.get(node.name)) },
    totalTime > 0 && { title: "Time", width: 130, look: "number meter", cell: (node) => timeOf(node) > 0 && time(timeOf(node)) },
    quantization && { title: "Signal/noise", width: 88, look: "number", cell: (node) => "snr_db" in node && html("span", { class: node.snr_db < POOR_DB ? "bad" : "" }, `${node.snr_db.toFixed(1)} dB`) },
    steps.some((step) => step.notes) && { title: "Note", width: 230, look: "faint", cell: (node) => node.notes?.join("; "), hint: (node) => node.notes?.join("\n") },
  ].filter(Boolean);

  const rows = nodes.map((node, place) =>
    html("tr", { id: isStep(node) ? `step${node.index}` : `node${place}`, click: () => choose(place), style: `--colour:${node.colour}; --share:${(100 * timeOf(node)) / slowest}%` },
      columns.map(({ look = "", cell, hint }) => html("td", { class: look, title: hint?.(node) ?? "" }, cell(node)))));
  let chosen = rows[0];
  choosers.push((place) => {
    chosen.classList.remove("chosen");
    (chosen = rows[place]).classList.add("chosen");
  });
  const headings = columns.map(({ title, width, look = "" }) =>
    html("th", { class: look.includes("number") ? "number" : "", style: width ? `width:${width}px` : "" }, title));
  return section("steps", "Graph",
    html("div", { class: "listing scroll" },
      svg("svg", { width: laneCount * pitch + 6, height: nodes.length * rowHeight },
        drawGraph((place, lane) => `${8 + lane * pitch},${(place + 0.5) * rowHeight}`, Math.min(4.5, pitch / 2.5))),
      html("table", {}, html("thead", {}, html("tr", {}, headings)), html("tbody", {}, rows))));
}

fill(document.querySelector("main"), {}, [
  header(),
  tiles(),
  timeline(),
  contract(),
  notes("fallbacks", `Why steps are not on the ${report.devices[0]}`, "Reason", isFallback),
  notes("notes", "Other notes", "Note", (node) => !isFallback(node)),
  errors(),
  listing(),
]);
