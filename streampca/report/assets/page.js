"use strict";

const TYPES = { u1: Uint8Array, f4: Float32Array };
const PER_ROW = ["x", "y", "z", "text"];
const CONFIG = {
  scrollZoom: false,
  displaylogo: false,
  modeBarButtons: [["toImage"]],
  toImageButtonOptions: { scale: 2 },
};

const payload = JSON.parse(document.getElementById("payload").textContent);
const arrays = payload.arrays.map(unpacked);
const phone = matchMedia("(max-width: 600px)");
const hasWebGL = Boolean(document.createElement("canvas").getContext("webgl"));

function unpacked(array) {
  if (Array.isArray(array)) return array;
  const bytes = Uint8Array.from(atob(array.bytes), (letter) => letter.charCodeAt(0));
  const values = Array.from(new TYPES[array.type](bytes.buffer), (value) => array.origin + array.unit * value);
  const [length, width] = array.shape;
  return width ? Array.from({ length }, (_, row) => values.slice(row * width, (row + 1) * width)) : values;
}

// A fresh copy with its arrays in place: Plotly writes into what it is given.
function resolved(part) {
  return JSON.parse(JSON.stringify(part), (_, value) => (value?.array === undefined ? value : arrays[value.array]));
}

// As `Colouring.apply` in colouring.py.
function coloured({ data, layout }, colouring) {
  const split = (trace) =>
    colouring.parts.map((part, code) => {
      const take = (values) => values.filter((_, row) => colouring.codes[row] === code);
      const marker = { ...trace.marker, ...part.marker };
      if (Array.isArray(marker.color)) marker.color = take(marker.color);
      const taken = Object.fromEntries(PER_ROW.filter((key) => key in trace).map((key) => [key, take(trace[key])]));
      return { ...trace, ...part, ...taken, marker, showlegend: part.showlegend && trace.showlegend };
    });
  return {
    data: data.flatMap((trace) => (trace.meta === "rows" ? split(trace) : trace)),
    layout: { ...layout, ...colouring.layout },
  };
}

// Moves each name to the nearest free place. Only the browser knows how much room the text takes.
function spreadTags(plot) {
  const tags = (plot.layout.annotations ?? []).flatMap(({ name, ax, ay, y }, index) => {
    const box = name && plot.querySelector(`.annotation[data-index="${index}"] .bg`)?.getBoundingClientRect();
    if (!box) return [];
    const point = { x: box.x + box.width / 2 - ax, y: box.y + box.height / 2 - ay, width: 3, height: 6 };
    return { index, point, width: box.width, height: box.height, up: y < 0 ? 1 : -1, optional: name === "optional" };
  });
  if (!tags.length) return;
  const bounds = plot.querySelector(".nsewdrag").getBoundingClientRect();
  const taken = tags.map((tag) => tag.point);
  const apart = (a, b) =>
    Math.abs(a.x - b.x) > (a.width + b.width) / 2 + 1 || Math.abs(a.y - b.y) > (a.height + b.height) / 2 - 1;
  const moves = {};
  for (const { index, point, width, height, up, optional } of tags) {
    const side = (point.x < bounds.x + bounds.width / 2 ? -1 : 1) * (width / 2 + 5);
    const offsets = [[side, 0], [0, up], [0, -up], [-side, 0]];
    for (let step = 1; step < (optional ? 2 : 16); step += 0.5) {
      offsets.push(...[side, 0, -side].flatMap((across) => [[across, up * step], [across, -up * step]]));
    }
    const place = offsets
      .map(([across, steps]) => ({
        x: Math.min(Math.max(point.x + across, bounds.left + width / 2), bounds.right - width / 2),
        y: point.y + steps * height * 0.75,
        width,
        height,
      }))
      .find((at) => at.y > bounds.top && at.y < bounds.bottom - height / 2 && taken.every((other) => apart(at, other)));
    const move = place ? { ax: place.x - point.x, ay: place.y - point.y } : { visible: !optional };
    for (const [key, value] of Object.entries(move)) moves[`annotations[${index}].${key}`] = value;
    if (place) taken.push(place);
  }
  return Plotly.relayout(plot, moves);
}

function fitToPhone(layout) {
  layout.height = layout.meta?.phone_height ?? layout.height;
  layout.legend = { ...layout.legend, font: { size: 11 }, title: { text: "" }, maxheight: 80 };
  if (layout.scene) for (const axis of "xyz") layout.scene.camera.eye[axis] *= 1.25;
  else layout.dragmode = false; // a swipe must scroll the page
}

async function draw(figure) {
  const chart = payload.document.charts[figure.dataset.chart];
  const plot = figure.querySelector(".plot");
  const chosen = (name) => figure.querySelector(`select[name="${name}"]`)?.value;
  const variant = chart.options.map((name) => (name === "narrow" ? Number(phone.matches) : chosen(name))).join();
  let spec = resolved(chart.variants[variant]);
  if (chosen("colour")) spec = coloured(spec, resolved(payload.document.colourings[chosen("colour")]));
  const { data, layout } = spec;
  for (const trace of data) if (trace.type === "scattergl" && !hasWebGL) trace.type = "scatter";
  for (const table of document.querySelectorAll(`[data-beside="${figure.dataset.chart}"]`)) {
    table.hidden = table.dataset.variant !== variant;
  }
  plot.style.minHeight = "";
  if (layout.scene && !hasWebGL) {
    plot.textContent = "This figure needs WebGL, which is turned off in this browser.";
  } else {
    layout.legend = { ...layout.legend, maxheight: 100 }; // a longer one scrolls
    if (phone.matches) fitToPhone(layout);
    // The same revision keeps the reader's zoom and camera when only the colour changes.
    Object.assign(layout, { width: plot.clientWidth, template: payload.document.template, uirevision: `v${variant}` });
    await Plotly.react(plot, data, layout, CONFIG);
    await spreadTags(plot);
  }
  figure.dataset.drawn = variant;
}

// One figure at a time, so that the page can be read and scrolled while the rest are drawn.
let queue = Promise.resolve();
const waiting = new Set();
function schedule(figure) {
  delete figure.dataset.drawn;
  if (waiting.has(figure)) return;
  waiting.add(figure);
  queue = queue
    .then(() => new Promise((resume) => setTimeout(resume)))
    .then(() => waiting.delete(figure) && draw(figure))
    .catch(console.error);
}

for (const figure of document.querySelectorAll("[data-chart]")) {
  let width;
  figure.addEventListener("change", () => schedule(figure));
  new ResizeObserver(() => {
    if (width !== figure.clientWidth) schedule(figure);
    width = figure.clientWidth;
  }).observe(figure);
}
