// Draws a job's status, whose fields are those of proto/status.proto. Names come from users and
// peers, so text enters the page only as text nodes.
"use strict";

const SVG = "http://www.w3.org/2000/svg";
const POLL_MS = 1000;
const PHASES = ["data", "compute", "push", "wait", "apply"];

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}
const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(SVG, tag), attributes, children);

// Each gives a dash for what is not known.
const ifKnown = (format) => (value) => (value === null || value === undefined ? "–" : format(value));
const whole = ifKnown((value) => Math.round(value).toLocaleString("en-US"));
const brief = ifKnown((value) => String(Number(value.toPrecision(4))));
const percent = ifKnown((value) => `${(100 * value).toFixed(2)}%`);
const bytes = ifKnown((value) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${Number((value / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});
const duration = ifKnown((seconds) => {
  if (seconds < 1) return `${Number((1000 * seconds).toPrecision(3))} ms`;
  const rounded = Math.round(seconds);
  if (rounded < 60) return `${Number(seconds.toPrecision(2))} s`;
  if (rounded < 3600) return `${Math.floor(rounded / 60)} min ${rounded % 60} s`;
  return `${Math.floor(rounded / 3600)} h ${Math.floor(rounded / 60) % 60} min`;
});
const colour = (index) => `var(--c${index})`;
const isOver = (status) => !["waiting", "training"].includes(status.state);

const card = (title, ...children) => html("section", {}, html("h2", {}, title), ...children);

function legend(labels) {
  const entry = (label, i) =>
    html("span", {}, html("i", { style: `background: ${colour(i)}` }), label);
  return html("div", { class: "legend" }, labels.map(entry));
}

function bar(shares) {
  const piece = (share, i) =>
    html("div", { style: `width: ${100 * share}%; background: ${colour(i)}` });
  return html("div", { class: "bar" }, shares.map(piece));
}

// `columns` gives each heading the function that fills its cells.
function table(title, rows, columns, kind = "") {
  if (rows.length === 0) return null;
  const head = html("tr", {}, Object.keys(columns).map((name) => html("th", {}, name)));
  const line = (row, i) =>
    html("tr", {}, Object.values(columns).map((cell) => html("td", {}, cell(row, i))));
  const all = html("table", { class: kind }, head, rows.map(line));
  return card(title, html("div", { class: "scroll" }, all));
}

// Round values that span the range.
function ticks(low, high, wanted) {
  const rough = (high - low || Math.abs(high) || 1) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(low / gap);
  const count = Math.max(2, Math.ceil(high / gap) - first + 1);
  return Array.from({ length: count }, (_, i) => (first + i) * gap);
}

function plot(series, steps, format, { width, height }) {
  const values = series.flatMap(({ points }) => points.map((point) => point.value));
  const levels = ticks(Math.min(...values), Math.max(...values), 4);
  const [low, high] = [levels[0], levels.at(-1)];
  const [left, right, top, bottom] = [52, width - 22, 8, height - 22];
  const x = (step) => left + ((right - left) * step) / steps;
  const y = (value) => bottom - ((bottom - top) * (value - low)) / (high - low);

  const grid = levels.flatMap((level) => [
    svg("line", { x1: left, x2: right, y1: y(level), y2: y(level) }),
    svg("text", { x: left - 6, y: y(level) + 4, "text-anchor": "end" }, format(level)),
  ]);
  const marks = ticks(0, steps, width / 110)
    .filter((step) => step <= steps && Number.isInteger(step))
    .map((step) => svg("text", { x: x(step), y: height - 5, "text-anchor": "middle" }, whole(step)));
  const lines = series.flatMap(({ points }, i) => [
    svg("polyline", {
      points: points.map((point) => `${x(point.step)},${y(point.value)}`).join(" "),
      stroke: colour(i),
    }),
    ...points.slice(points.length > 20 ? -1 : 0).map(({ step, value }) => {
      const tip = svg("title", {}, `step ${whole(step)}: ${format(value)}`);
      return svg("circle", { cx: x(step), cy: y(value), r: 3, fill: colour(i) }, tip);
    }),
  ]);
  return svg("svg", { width, height, role: "img" }, grid, marks, lines);
}

// It is plotted once it has its place, and so its size.
function chart(title, series, steps, format) {
  if (series.every(({ points }) => points.length === 0)) return null;
  const frame = html("div", { class: "chart" });
  frame.plot = () => frame.append(plot(series, steps, format, frame.getBoundingClientRect()));
  return card(`${title}, by step`, frame, legend(series.map(({ label }) => label)));
}

// A chart for each other figure, such as "train/lr", with a line for each variant.
function otherCharts(curves, steps) {
  const titles = { "train/lr": "Learning rate", "train/gradient_norm": "Gradient norm" };
  const names = new Set(curves.flatMap((curve) => curve.others.map(({ name }) => name)));
  const seriesOf = (name) =>
    curves.map((curve) => ({
      label: curve.variant || name,
      points: curve.others.find((other) => other.name === name)?.points ?? [],
    }));
  return [...names].map((name) => chart(titles[name] ?? name, seriesOf(name), steps, brief));
}

function charts({ curves, variants, steps }) {
  const of = (field, label) =>
    curves.map((curve) => ({ label: curve.variant || label, points: curve[field] }));
  const [loss, evalLoss] = [of("loss", "training"), of("eval_loss", "evaluation")];
  const evaluated = evalLoss.filter(({ points }) => points.length > 0);
  const losses = variants.length
    ? [chart("Training loss", loss, steps, brief), chart("Evaluation loss", evalLoss, steps, brief)]
    : [chart("Loss", [...loss, ...evaluated], steps, brief)];
  const share = (value) => `${brief(100 * value)}%`;
  const accuracy = chart("Accuracy", of("accuracy", "evaluation"), steps, share);
  const all = [...losses, accuracy, ...otherCharts(curves, steps)];
  return all.some(Boolean) && html("div", { class: "row" }, all);
}

function figures(status) {
  const evaluation = status.eval ?? {};
  const own = (split, metrics) =>
    Object.entries(metrics ?? {}).map(([name, value]) => [`${split} ${name}`, value, brief]);
  const all = [
    [`step, of ${whole(status.steps)}`, status.step, whole],
    [`epoch, of ${whole(status.epochs)}`, status.epoch, whole],
    ["training loss", status.train_loss, brief],
    evaluation.accuracy === null
      ? ["evaluation loss", evaluation.loss, brief]
      : ["accuracy", evaluation.accuracy, percent],
    ["learning rate", status.lr, brief],
    ["gradient norm", status.gradient_norm, brief],
    ...own("training", { ...status.logged, ...status.train_metrics }),
    ...own("evaluation", evaluation.metrics),
    ["loss of the average", evaluation.ema?.loss, brief],
    ["accuracy of the average", evaluation.ema?.accuracy, percent],
    ["examples/s", status.examples_per_second, whole],
    ["time left", status.state === "training" ? status.seconds_left : null, duration],
  ];
  const figure = ([label, value, format]) =>
    typeof value === "number" &&
    html("section", {}, html("b", {}, format(value)), html("p", { class: "faint" }, label));
  return html("div", { class: "row figures" }, all.map(figure));
}

function stepTime(time) {
  if (!time) return null;
  const total = PHASES.reduce((sum, phase) => sum + time[phase], 0);
  const shares = PHASES.map((phase) => time[phase] / total);
  return card(
    `A step takes ${duration(total)}`,
    bar(shares),
    legend(PHASES.map((phase, i) => `${phase} ${Math.round(100 * shares[i])}%`)),
    html("p", { class: "faint" }, `The bottleneck is ${time.bottleneck}: ${time.remedy}.`),
  );
}

function notes(status) {
  const lines = [
    status.stage > 0 && `job ${status.stage + 1} of its program`,
    status.parallelism,
    status.stopped_by_hook && "a hook has stopped the job",
    status.checkpoint !== null &&
      `checkpoint at step ${whole(status.checkpoint)}; rollbacks: ${status.rollbacks}`,
    status.best && `the best evaluation is that of step ${whole(status.best.step)}`,
    status.skipped_steps > 0 && `steps skipped for NaN or infinity: ${status.skipped_steps}`,
    !status.reproducible && "not reproducible: the workers' results differ",
    status.digest && `sha256 ${status.digest}`,
  ].filter(Boolean);
  return lines.length > 0 && card("Run", lines.map((line) => html("p", {}, line)));
}

function tables(status) {
  const link = ({ connected }) =>
    html("span", { class: connected ? "done" : "lost" }, connected ? "connected" : "away");
  const metrics = status.variants.flatMap((variant) => Object.keys(variant.eval?.metrics ?? {}));
  const metric = (name) => [name, (variant) => brief(variant.eval?.metrics?.[name])];
  return [
    table("Ranking", status.variants, {
      rank: (_, i) => i + 1,
      variant: (variant) => variant.name,
      state: (variant) => variant.state.replaceAll("_", " "),
      steps: (variant) => whole(variant.step),
      "training loss": (variant) => brief(variant.train_loss),
      "evaluation loss": (variant) => brief(variant.eval?.loss),
      accuracy: (variant) => percent(variant.eval?.accuracy),
      ...Object.fromEntries(metrics.sort().map(metric)),
      settings: (variant) => variant.settings,
    }),
    table("Workers", status.workers, {
      worker: (worker) => worker.id,
      name: (worker) => worker.name,
      link,
      lanes: (worker) => worker.lanes,
      "examples/s": (worker) => whole(worker.examples_per_second),
      "slices/step": (worker) => (worker.benched ? "benched" : whole(worker.share)),
      "slices used": (worker) => whole(worker.slices),
      class: (worker) => worker.class,
    }),
    table("Embedding tables", status.embeddings ?? [], {
      table: (each) => each.name,
      features: (each) => whole(each.features),
      rows: (each) => whole(each.rows),
      memory: (each) => bytes(each.bytes),
      "touched in a step": (each) => whole(each.touched_rows),
      "counted ids": (each) => whole(each.counted_ids),
    }),
    table("Servers", status.servers, {
      server: (server) => server.shard,
      address: (server) => server.address,
      link,
      step: (server) => whole(server.version),
      chunks: (server) => whole(server.chunks),
      weights: (server) => bytes(server.bytes),
      "peak memory": (server) => bytes(server.memory || null),
    }),
    table("Events", [...status.events].reverse(), {
      [isOver(status) ? "before the end" : "ago"]: (event) => duration(event.seconds_ago),
      event: (event) => event.text,
    }, "prose"),
  ];
}

function header({ name, status, lost }) {
  const state = lost ? "lost" : status.state;
  const remark = lost
    ? "Server 0 does not answer. If the job has ended, see report.html in its folder."
    : status.error || (status.waiting_for && `for ${status.waiting_for}`);
  return html(
    "header",
    {},
    html("h1", {}, name),
    html("span", { class: `state ${state}` }, lost ? "no answer" : state),
    html("p", { class: "faint" }, remark),
  );
}

function draw(job) {
  const { status } = job;
  const page = document.getElementById("page");
  const done = status.steps > 0 ? status.step / status.steps : 0;
  const scrolled = [...page.querySelectorAll(".scroll")].map((each) => each.scrollLeft);
  document.title = `${Math.floor(100 * done)}% · ${job.name} · tally`;
  page.replaceChildren();
  fill(page, {}, [
    header(job),
    bar([done]),
    status.steps > 0 && figures(status),
    charts(status),
    html("div", { class: "row" }, stepTime(status.step_time), notes(status)),
    tables(status),
  ]);
  page.querySelectorAll(".chart").forEach((frame) => frame.plot());
  page.querySelectorAll(".scroll").forEach((each, i) => (each.scrollLeft = scrolled[i] ?? 0));
}

async function follow(job) {
  while (!isOver(job.status)) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    try {
      const signal = AbortSignal.timeout(5 * POLL_MS);
      job.status = await (await fetch(`status.json${location.search}`, { signal })).json();
      job.lost = false;
    } catch {
      job.lost = true;
    }
    // Drawing would take away what the reader is about to copy.
    if (getSelection().isCollapsed || isOver(job.status)) draw(job);
  }
}

const job = JSON.parse(document.getElementById("data").textContent);
draw(job);
addEventListener("resize", () => draw(job));
if (job.live) follow(job);
