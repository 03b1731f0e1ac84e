// Building blocks. Text reaches the page only as text nodes and attribute values, so no name or log becomes markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const note = (...text) => html("p", { class: "note" }, text);
const card = (title, ...content) => html("section", { class: "card" }, html("h3", {}, title), content);

// A heading that ends in ">" is of a column of figures. A row is a list of cells, with optional `attributes`.
function table(headings, rows) {
  const align = (column) => ({ class: headings[column].endsWith(">") && "figure" });
  return html("div", { class: "scroll" }, html("table", {},
    html("thead", {}, html("tr", {}, headings.map((text, i) => html("th", align(i), text.replace(/>$/, ""))))),
    html("tbody", {}, rows.map((row) =>
      html("tr", row.attributes, row.map((cell, i) => html("td", align(i), cell)))))));
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const digits = (value) => (value >= 1000 ? value.toFixed(0) : String(Number(value.toPrecision(3))));
const count = (value) => value.toLocaleString("en");
const percent = (fraction) => (fraction > 0 ? `${(100 * fraction).toFixed(0)}%` : "–");
const times = (ratio) => (ratio > 0 && isFinite(ratio) ? `${ratio.toFixed(2)}×` : "–");
const bytes = (value = 0) => (value < 1024 ? `${value} B` : `${digits(value / 1024)} KB`);
const duration = (seconds) => (seconds < 120 ? `${digits(seconds)} s` : `${digits(seconds / 60)} min`);

const scaleSpan = (us) => (us < 1e3 ? [us, "µs"] : us < 1e6 ? [us / 1e3, "ms"] : [us / 1e6, "s"]);

function span(us) {
  if (!(us > 0)) return "–";
  const [value, unit] = scaleSpan(us);
  return `${value.toFixed(value < 100 ? 2 : 1)} ${unit}`;
}

function spanTick(us) {
  const [value, unit] = scaleSpan(us);
  return `${Number(value.toPrecision(4))} ${unit}`;
}

const describeConfig = (config) => Object.entries(config ?? {}).map(([name, value]) => `${name}=${value}`).join(" ");
const configCell = (config) => html("code", {}, describeConfig(config));

function nameOf(result) {
  const unusual = [[result.shape.includes(result.stage) ? "main" : result.stage, "main"], [result.cache, "cold"], [result.timer, "cupti"],
    [result.objective, "time"]].filter(([value, usual]) => value && value !== usual).map(([value]) => ` (${value})`);
  return `${result.task} ${result.shape} ${result.precision}${unusual.join("")}`;
}

const PALETTE = ["#2f6fde", "#e07b1a", "#1f9d74", "#b24fc4", "#d1495b", "#8a7a1e", "#1a9cb7", "#7a869a"];
const colour = (index) => PALETTE[index % PALETTE.length];
const legend = (names) => html("p", { class: "legend" },
  names.map((name, i) => html("span", {}, html("i", { style: `background:${colour(i)}` }), name)));
const bar = (fraction) => html("span", { class: "bar" },
  html("i", { style: `width:${100 * Math.min(1, fraction || 0)}%` }));
