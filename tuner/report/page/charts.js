// Axes, and the charts of one search. However many trials there are, a chart has a bounded number of marks.

const PLOT = { width: 560, left: 62, right: 540, top: 14 };

// Gives at most six ticks over the range.
function roundStep(range) {
  const unit = 10 ** Math.floor(Math.log10(range / 5));
  return unit * [1, 2, 5, 10].find((factor) => range / (unit * factor) <= 6);
}

// `at` maps a value to a fraction of the axis.
function linearAxis(high, label, title) {
  high = high > 0 ? high : 1;
  const step = roundStep(high);
  const ticks = Array.from({ length: Math.floor(high / step) + 1 }, (_, i) => i * step);
  return { at: (value) => value / high, ticks, label, title };
}

function logAxis(low, high, label, title) {
  const margin = Math.max(1.02, (high / low) ** 0.04);
  [low, high] = [low / margin, high * margin];
  const decades = Math.log10(high / low);
  let ticks = [];
  for (let power = Math.floor(Math.log10(low)); power <= Math.log10(high); power++)
    ticks.push(...(decades > 2.4 ? [1] : [1, 2, 5]).map((factor) => factor * 10 ** power));
  if (decades < 0.9) {
    const step = roundStep(high - low);
    ticks = Array.from({ length: 8 }, (_, i) => (Math.floor(low / step) + i) * step);
  }
  ticks = ticks.filter((tick) => tick >= low && tick <= high);
  return { at: (value) => Math.log10(value / low) / decades, ticks, label, title, low, high };
}

// `draw(x, y)` returns the marks, given the functions that place a value.
function plot(across, up, draw, height = 250) {
  const { width, left, right, top } = PLOT, bottom = height - 42;
  const x = (value) => left + (right - left) * across.at(value);
  const y = (value) => bottom - (bottom - top) * up.at(value);
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${up.title} by ${across.title}` },
    up.ticks.map((tick) => [
      svg("line", { class: "rule", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      svg("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, up.label(tick))]),
    across.ticks.map((tick) => [
      svg("line", { class: "rule", x1: x(tick), x2: x(tick), y1: bottom, y2: bottom + 4 }),
      svg("text", { x: x(tick), y: bottom + 17, "text-anchor": "middle" }, across.label(tick))]),
    svg("text", { x: (left + right) / 2, y: height - 5, "text-anchor": "middle" }, across.title),
    draw(x, y));
}

function costRange(result, ...others) {
  const costs = [result.analysis.best_cost, result.analysis.worst_cost, ...others].filter((cost) => cost > 0);
  return [Math.min(...costs), Math.max(...costs)];
}

function progressChart(result, trials) {
  const { progress, searched_s } = result.analysis, cost = costOf(result);
  const floor = result.winner?.[`floor_${cost.unit}`];
  const levels = [["baseline", result.baseline?.[cost.field]], ["floor", floor]].filter(([, level]) => level > 0);
  const range = costRange(result, ...levels.map(([, level]) => level), 0.9 * floor);
  const up = logAxis(...range, cost.tick, cost.name);
  return plot(linearAxis(searched_s, duration, "time spent searching"), up, (x, y) => {
    // One path a family, and one dot for all the trials that would cover each other.
    const dots = trials.families.map(() => new Set());
    for (const row of trials.valid)
      dots[row[FAMILY]].add(Math.round(x(row[SEARCHED]) / 2) * PLOT.width + Math.round(y(rowCost(row)) / 2));
    const dot = (cell) => `M${2 * Math.floor(cell / PLOT.width)} ${2 * (cell % PLOT.width)}h0`;
    const steps = progress.map((step, i) =>
      i ? `H${x(step.searched_s)}V${y(step.cost)}` : `M${x(step.searched_s)} ${y(step.cost)}`);
    return [
      dots.map((marks, i) => svg("path", { class: "dots", stroke: colour(i), d: [...marks].map(dot).join("") })),
      svg("path", { class: "best", d: `${steps.join("")}H${PLOT.right}` }),
      levels.map(([name, level]) => [
        svg("line", { class: "level", x1: PLOT.left, x2: PLOT.right, y1: y(level), y2: y(level) }),
        svg("text", { class: "halo", x: PLOT.left + 4, y: y(level) + (name === "floor" ? 11 : -4) },
          `${name} ${cost.show(level)}`)])];
  });
}

function spreadChart(result, trials) {
  const BINS = 40, across = logAxis(...costRange(result), costOf(result).tick, costOf(result).name);
  const bins = Array.from({ length: BINS }, () => trials.families.map(() => 0));
  for (const row of trials.valid) bins[Math.min(BINS - 1, Math.floor(BINS * across.at(rowCost(row))))][row[FAMILY]]++;
  const tallest = Math.max(5, ...bins.map((bin) => bin.reduce((sum, part) => sum + part)));
  const width = (PLOT.right - PLOT.left) / BINS;
  return plot(across, linearAxis(tallest, count, "trials"), (x, y) => bins.map((bin, i) => {
    let below = 0;
    return bin.map((part, family) => part > 0 && svg("rect", {
      x: PLOT.left + i * width, width: width - 1, y: y(below += part), height: y(0) - y(part), fill: colour(family),
    }, svg("title", {}, `${trials.families[family].name}: ${count(part)}`)));
  }));
}

const isOnRoofline = (result) =>
  result.winner?.flops > 0 && result.winner.bytes > 0 && result.provenance.device.memory_bytes_per_second > 0;

// The results are of one GPU.
function rooflineChart(results, select) {
  const bandwidth = results[0].provenance.device.memory_bytes_per_second;
  const roofs = [...groupBy(Object.entries(results[0].peak_flops), ([, rate]) => rate)]
    .map(([rate, units]) => ({ rate, name: units.map(([name]) => name).join(", ") }));
  const points = results.map((result) => ({
    result, intensity: result.winner.flops / result.winner.bytes,
    rate: 1e6 * result.winner.flops / result.winner.span_us,
  }));
  const rates = [...points, ...roofs].map((item) => item.rate), intensities = points.map((point) => point.intensity);
  const across = logAxis(Math.min(...intensities, Math.min(...rates) / bandwidth) / 1.5,
    4 * Math.max(...intensities, Math.max(...rates) / bandwidth), digits, "floating-point operations a byte");
  const up = logAxis(across.low * bandwidth, 1.4 * Math.max(...rates), (rate) => `${digits(rate / 1e12)} TF/s`, "rate");
  const tasks = [...new Set(results.map((result) => result.task))];
  const chart = plot(across, up, (x, y) => [
    roofs.map(({ rate, name }) => [
      svg("path", { class: "roof",
        d: `M${PLOT.left} ${y(across.low * bandwidth)}L${x(rate / bandwidth)} ${y(rate)}H${PLOT.right}` }),
      svg("text", { x: PLOT.right, y: y(rate) - 4, "text-anchor": "end" }, name)]),
    points.map(({ result, intensity, rate }) => svg("circle", {
      class: "point", cx: x(intensity), cy: y(rate), r: 5, fill: colour(tasks.indexOf(result.task)),
      click: () => select(result),
    }, svg("title", {}, `${nameOf(result)}: ${digits(rate / 1e12)} TFLOP/s`)))],
  Math.min(520, 200 + 16 * results.length));
  return [chart, legend(tasks)];
}
