// The top of the page: what failed, what changed, every task on every GPU, the rooflines and the stages of networks.

const speedUp = (result) => result.baseline?.span_us / result.winner?.span_us;

function tiles(report, wholes) {
  const ratios = wholes.map(speedUp).filter((ratio) => ratio > 0);
  const mean = Math.exp(ratios.reduce((sum, ratio) => sum + Math.log(ratio), 0) / ratios.length);
  const trials = report.results.reduce((sum, result) => sum + (result.analysis?.trials ?? result.trials ?? 0), 0);
  const regressions = report.comparison?.filter((line) => line.verdict === "regression").length;
  const tile = (figure, title, bad) => html("div", { class: bad ? "tile bad" : "tile" }, html("b", {}, figure), title);
  return html("div", { class: "tiles" },
    tile(count(report.results.filter((result) => result.winner).length), "winners"),
    tile(times(mean), "speed-up over the baselines, geometric mean"),
    tile(count(trials), "trials"),
    report.comparison?.length > 0 && tile(count(regressions), "regressions", regressions > 0),
    report.failures && tile(count(report.failures.length), "failed steps", report.failures.length > 0));
}

function changesCard(comparison) {
  const changed = comparison.filter((line) => line.verdict !== "same" || line.changes.length)
    .sort((a, b) => (b.verdict === "regression") - (a.verdict === "regression"));
  const tone = { regression: "bad", improvement: "good" };
  const rows = changed.map((line) => [
    nameOf(line), line.gpu, ...["old", "new"].map((side) => costOf(line).show(line[`${side}_${costOf(line).unit}`])),
    "change_percent" in line ? `${line.change_percent > 0 ? "+" : ""}${line.change_percent.toFixed(1)}%` : "–",
    html("b", { class: tone[line.verdict] }, line.verdict), html("span", { class: "prose" }, line.changes.join(", "))]);
  return card("What changed",
    rows.length > 0 && table(["task", "GPU", "old>", "new>", "change>", "verdict", "what else changed"], rows),
    note(`${comparison.length - changed.length} of ${comparison.length} results are unchanged, within the noise.`));
}

function gpuCards(gpu, results, select) {
  const rows = results.map((result) => {
    const { winner } = result, share = winner?.floor_us / winner?.span_us, ratio = speedUp(result);
    return Object.assign([
      html("a", { href: `#${result.number}` }, nameOf(result)),
      winner ? [winner.family, !result.validated && html("b", { class: "bad" }, " unvalidated")]
        : html("b", { class: "bad" }, "no winner"),
      span(winner?.span_us), span(result.baseline?.span_us),
      html("b", { class: ratio >= 1 ? "good" : ratio < 1 && "bad" }, times(ratio)),
      span(winner?.floor_us), [percent(share), bar(share)],
    ], { attributes: { "data-result": result.number, click: () => select(result) } });
  });
  const placed = results.filter(isOnRoofline);
  return html("div", { class: placed.length > 0 && "pair wide-left" },
    card(gpu, table(["task", "family", "span>", "baseline>", "speed-up>", "floor>", "of the roofline>"], rows)),
    placed.length > 0 && card("Roofline", rooflineChart(placed, select),
      note("Each winner's least traffic and arithmetic, as its script states them, against the GPU's peak rates.")));
}

// The name and the results of each task that has several stages. "main" is the task as a whole.
function findNetworks(results) {
  const staged = results.filter((result) => result.winner && result.stage !== "main");
  return [...groupBy(staged, (result) => `${nameOf({ ...result, stage: "main" })} on ${result.gpu}`)]
    .filter(([, stages]) => stages.length > 1);
}

function stageCards(networks, select) {
  return networks.map(([name, stages]) => {
    stages.sort((a, b) => a.stage.localeCompare(b.stage, "en", { numeric: true }));
    const spans = stages.map((stage) => stage.winner.span_us), total = spans.reduce((sum, us) => sum + us);
    const rows = stages.map((stage, i) => Object.assign([
      html("a", { href: `#${stage.number}` }, stage.stage), stage.winner.family, span(spans[i]),
      span(stage.baseline?.span_us), times(speedUp(stage)),
      [`${(100 * spans[i] / total).toFixed(1)}%`, bar(spans[i] / Math.max(...spans))],
    ], { attributes: { "data-result": stage.number, click: () => select(stage) } }));
    return card(`Stages of ${name}`,
      table(["stage", "family", "span>", "baseline>", "speed-up>", "share>"], rows),
      note(`Timed one by one, the ${stages.length} stages add up to ${span(total)}.`));
  });
}

function overview(report, select) {
  const networks = findNetworks(report.results), stages = new Set(networks.flatMap(([, results]) => results));
  const wholes = report.results.filter((result) => !stages.has(result));
  return [
    tiles(report, wholes),
    report.failures?.length > 0 && card("What failed", report.failures.map((text) => html("pre", {}, text))),
    report.comparison?.length > 0 && changesCard(report.comparison),
    [...groupBy(wholes, (result) => result.gpu)].map(([gpu, results]) => gpuCards(gpu, results, select)),
    stageCards(networks, select)];
}
