"use strict";

const TYPES = { u1: Uint8Array, f4: Float32Array, f8: Float64Array };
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
  const values = Array.from(new TYPES[array.type](bytes.buffer));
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
      const type = trace.type === "scattergl" && !hasWebGL ? "scatter" : trace.type;
      return { ...trace, ...part, ...taken, type, marker, showlegend: part.showlegend && trace.showlegend };
    });
  return {
    data: data.flatMap((trace) => (trace.meta === "rows" ? split(trace) : trace)),
    layout: { ...layout, ...colouring.layout },
  };
}

// Moves each name to the nearest free place. Only the browser knows how much room the text takes.
function spreadTags(plot) {
  const bounds = plot.querySelector(".nsewdrag")?.getBoundingClientRect();
  const taken = [];
  const moves = {};
  for (const [index, tag] of (plot.layout.annotations ?? []).entries()) {
    const box = tag.name && plot.querySelector(`.annotation[data-index="${index}"] .bg`)?.getBoundingClientRect();
    if (!box) continue;
    const { width, height } = box;
    const [x, y] = [box.x + width / 2 - tag.ax, box.y + height / 2 - tag.ay];
    const out = Math.sign(x - bounds.x - bounds.width / 2) || 1;
    const [side, up] = [out * (width / 2 + 5), (Math.sign(tag.y) < 0 ? 1 : -1) * (height + 1)];
    const places = [[side, 0], [0, up * 0.8], [0, -up * 0.8], [-side, 0]];
    for (let step = 1; step < (tag.name === "optional" ? 0 : 12); step++) {
      for (const across of [side, 0, -side]) places.push([across, up * step * 0.7], [across, -up * step * 0.7]);
    }
    const inside = (dx) => Math.min(Math.max(x + dx, bounds.left + width / 2), bounds.right - width / 2) - x;
    const isFree = ([dx, dy]) =>
      y + dy - height / 2 > bounds.top &&
      y + dy + height / 2 < bounds.bottom &&
      taken.every((b) => Math.abs(b.x - x - dx) > (b.width + width) / 2 + 2 || Math.abs(b.y - y - dy) > (b.height + height) / 2 - 1);
    const place = places.map(([dx, dy]) => [inside(dx), dy]).find(isFree);
    if (place) taken.push({ x: x + place[0], y: y + place[1], width, height });
    const [ax, ay] = place ?? [tag.ax, tag.ay];
    const opacity = place || tag.name !== "optional" ? 1 : 0;
    for (const [key, value] of Object.entries({ ax, ay, opacity })) moves[`annotations[${index}].${key}`] = value;
  }
  return taken.length && Plotly.relayout(plot, moves);
}

async function draw(figure) {
  const chart = payload.document.charts[figure.dataset.chart];
  const plot = figure.querySelector(".plot");
  const chosen = (name) => figure.querySelector(`select[name="${name}"]`)?.value;
  const variant = chart.options.map((name) => (name === "narrow" ? Number(phone.matches) : chosen(name))).join();
  let spec = resolved(chart.variants[variant]);
  if (chosen("colour")) spec = coloured(spec, resolved(payload.document.colourings[chosen("colour")]));
  const { data, layout } = spec;
  for (const table of document.querySelectorAll(`[data-beside="${figure.dataset.chart}"]`)) {
    table.hidden = table.dataset.variant !== variant;
  }
  plot.style.minHeight = "";
  if (layout.scene && !hasWebGL) {
    plot.textContent = "This figure needs WebGL, which is turned off in this browser.";
  } else {
    if (phone.matches) layout.height = layout.meta?.phone_height ?? layout.height;
    if (phone.matches && !layout.scene) layout.dragmode = false; // a swipe must scroll the page
    await Plotly.react(plot, data, { ...layout, width: plot.clientWidth, template: payload.document.template }, CONFIG);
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
