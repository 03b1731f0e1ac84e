// The top of the page: what failed, what changed, every task on every GPU, the rooflines and the stages of networks.

const speedUp = (result) => result.baseline?.span_us / result.winner?.span_us;

function tiles(report, wholes) {
  const ratios = wholes.filter((result) => result.status !== "failed").map(speedUp).filter((ratio) => ratio > 0);
  const mean = Math.exp(ratios.reduce((sum, ratio) => sum + Math.log(ratio), 0) / ratios.length);
  const trials = wholes.reduce((sum, result) =>
    sum + (result.network || result.range ? result.trials : result.analysis?.trials ?? result.trials ?? 0), 0);
  const regressions = report.comparison?.filter((line) => line.verdict === "regression").length;
  const tile = (figure, title, bad) => html("div", { class: bad ? "tile bad" : "tile" }, html("b", {}, figure), title);
  return html("div", { class: "tiles" },
    tile(count(report.results.filter((result) => result.winner && result.status !== "failed").length), "winners"),
    tile(times(mean), "speed-up over the baselines, geometric mean"),
    tile(count(trials), "trials"),
    report.comparison?.length > 0 && tile(count(regressions), "regressions", regressions > 0),
    report.failures && tile(count(report.failures.length), "failed steps", report.failures.length > 0));
}

function changesCard(comparison) {
  const tone = { regression: "bad", failed: "bad", unvalidated: "bad", improvement: "good" };
  const changed = comparison.filter((line) => line.verdict !== "same" || line.changes.length)
    .sort((a, b) => (tone[b.verdict] === "bad") - (tone[a.verdict] === "bad"));
  const rows = changed.map((line) => [
    nameOf(line), line.gpu, ...["old", "new"].map((side) => costOf(line).show(line[`${side}_${costOf(line).unit}`])),
    "change_percent" in line ? `${line.change_percent > 0 ? "+" : ""}${line.change_percent.toFixed(1)}%` : "–",
    html("b", { class: tone[line.verdict] }, line.verdict.replace("_", " ")),
    html("span", { class: "prose" }, [line.reason, ...line.changes].filter(Boolean).join(", "))]);
  return card("What changed",
    rows.length > 0 && table(["task", "GPU", "old>", "new>", "change>", "verdict", "what else changed"], rows),
    note(`${comparison.length - changed.length} of ${comparison.length} results are unchanged, within the noise.`));
}

function gpuCards(gpu, results, select) {
  const rows = results.map((result) => {
    const { winner } = result, share = winner?.floor_us / winner?.span_us, ratio = speedUp(result);
    return Object.assign([
      html("a", { href: `#${result.number}` }, nameOf(result)),
      winner ? [winner.family,
        result.status !== "valid" && html("b", { class: "bad", title: result.reason }, ` ${result.status}`),
        result.warnings.length > 0 && html("b", { title: result.warnings.join("\n") }, " warnings"),
        winner.prepared_bytes > 0 && html("b", { title: "Its span leaves that out." }, " weights prepared once"),
        result.provisional && html("b", {}, " provisional")]
        : html("b", { class: "bad" }, "no winner"),
      span(winner?.span_us), span(result.baseline?.span_us),
      html("b", { class: ratio >= 1 ? "good" : ratio < 1 && "bad" }, times(ratio)),
      span(winner?.floor_us), [percent(share), bar(share)],
    ], { attributes: { "data-result": result.number, click: () => select(result) } });
  });
  const placed = results.filter(isOnRoofline);
  const absent = new Set(results.filter(({ winner }) => winner?.flops > 0 && !winner.bytes).map(({ task }) => task));
  return html("div", { class: placed.length > 0 && "pair wide-left" },
    card(gpu, table(["task", "family", "span>", "baseline>", "speed-up>", "floor>", "of the roofline>"], rows)),
    placed.length > 0 && card("Roofline", rooflineChart(placed, select),
      note("Each winner's least traffic and arithmetic, as its script states them, against the GPU's peak rates.",
        absent.size > 0 && ` No traffic is stated for ${[...absent].join(", ")}.`)));
}

// A row leads to the search of its problem, where the journal has it.
function stagesCard(whole, results, select) {
  const { problems, in_place: inPlace, other_us: other = 0 } = whole.network;
  const spans = problems.map((row) => row.span_us ?? 0), total = spans.reduce((sum, us) => sum + us, other);
  const rows = problems.map((row, i) => {
    const search = results.find((result) => result.stage === row.problem &&
      ["task", "gpu", "shape", "precision"].every((key) => result[key] === whole[key]));
    const choice = whole.winner.stages?.find((item) => item.problems.includes(row.problem));
    return Object.assign([
      html(search ? "a" : "span", { href: search && `#${search.number}`, title: row.problem }, row.label), row.calls,
      span(row.span_us), [`${(100 * spans[i] / total).toFixed(1)}%`, bar(spans[i] / Math.max(...spans))],
      span(row.floor_us), span(row.default_us), times(row.default_us / row.span_us), row.trials, choice?.family,
      configCell(choice?.config),
    ], { attributes: search && { "data-result": search.number, click: () => select(search) } });
  });
  return card(`Stages of ${nameOf(whole)} on ${whole.gpu}`,
    table(["stage", "calls>", "span>", "share>", "floor>", "default>", "speed-up>", "trials>", "family",
      "configuration"], rows),
    note(`${inPlace ? "Timed in place" : "Each timed alone"}, they add up to ${span(total - other)}`,
      other > 0 && `; the steps between them take ${span(other)}`, "."));
}

function piecesCard(result) {
  const { dimension, pieces } = result.range;
  const rows = pieces.map((piece) => [`${dimension}=${piece.from}..${piece.to}`, piece.family, span(piece.span_us),
    piece.sizes[dimension], piece.validated_at?.length, configCell(piece.config)]);
  return card(`Pieces of ${nameOf(result)} on ${result.gpu}`,
    table(["sizes", "family", "span>", "at>", "sizes validated>", "configuration"], rows),
    note("A size goes to the first piece whose constraints allow it."));
}

function overview(report, select) {
  const wholes = report.results.filter((result) => !result.part);
  return [
    tiles(report, wholes),
    report.failures?.length > 0 && card("What failed", report.failures.map((text) => html("pre", {}, text))),
    report.comparison?.length > 0 && changesCard(report.comparison),
    [...groupBy(wholes, (result) => result.gpu)].map(([gpu, results]) => gpuCards(gpu, results, select)),
    wholes.filter((result) => result.range).map(piecesCard),
    wholes.filter((result) => result.network?.problems).map((whole) => stagesCard(whole, report.results, select))];
}
