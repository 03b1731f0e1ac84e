// One search in detail: its finalists, its course, its parameters, its failures and its trials.

function finalistsCards(result) {
  const { winner, baseline, provenance } = result;
  const entries = [["winner", winner], ...(result.ties ?? []).slice(0, 4).map((entry) => ["tie", entry]),
    ...result.families.filter((entry) => entry.family !== winner.family).map((entry) => ["best of", entry]),
    ["default", result.default]].filter(([, entry]) => entry);
  const spread = (entry) => `±${(100 * (entry.spread_us ?? 0) / entry.span_us).toFixed(1)}%`;
  const rows = entries.map(([title, entry]) => [
    title, [entry.family, entry.detail !== undefined && html("b", { class: "bad" }, " failed")],
    span(entry.span_us), spread(entry), percent(entry.occupancy), entry.registers,
    html("span", { class: entry.spill_bytes > 0 && "bad" }, bytes(entry.spill_bytes)), bytes(entry.shared_bytes),
    configCell(entry.config)]);
  if (baseline)
    rows.push(["baseline", "", span(baseline.span_us), spread(baseline), "", "", "", "",
      html("code", {}, baseline.label)]);
  const all = baseline ? [...entries, ["baseline", baseline]] : entries;
  return [card("Finalists",
    result.reason !== undefined && html("p", { class: "bad" }, `Status ${result.status}: ${result.reason}.`),
    result.warnings.map((warning) => note(`Warning: ${warning}.`)),
    table(["", "family", "span>", "spread>", "occupancy>", "registers>", "spills>", "shared>", "configuration"], rows),
    note(`${describeConfig(result.sizes)}. Timed at ${provenance.date} with driver ${provenance.driver} and NVRTC `,
      provenance.nvrtc, provenance.shard && ", against the variants of one shard only",
      result.provisional && ", briefly, by a run that did not finish", ".")),
  energyCard(all, baseline), countersCard(all)];
}

function parametersCard(result) {
  const cost = costOf(result);
  const families = [...groupBy(result.analysis.parameters, (parameter) => parameter.family)]
    .sort(([a], [b]) => (b === result.winner?.family) - (a === result.winner?.family));
  const levels = (values) => {
    const best = values.reduce((least, level) => Math.min(least, level.best_cost), Infinity);
    // A parameter may have thousands of values.
    return [...values].sort((a, b) => a.best_cost - b.best_cost).slice(0, 12).map((level) => html("span", {
      class: level.best_cost === best ? "chip good" : "chip",
      title: `${count(level.trials)} trials, median ${cost.show(level.median_cost)}`,
    }, html("b", {}, String(level.value)), ": ", cost.show(level.best_cost)));
  };
  return card("Which parameters matter",
    families.map(([family, parameters], i) => html("details", { open: i === 0 }, html("summary", {}, family),
      table(["parameter", "variance explained>", `best ${cost.name} with each value`], parameters.map((parameter) => [
        parameter.name, [percent(parameter.effect), bar(parameter.effect)],
        html("span", { class: "prose" }, levels(parameter.values))])))),
    note("Each parameter is taken alone, over the trials that the search chose; those that go together share credit."));
}

function failuresCard(causes) {
  const SHOWN = 200;
  return card("Failures by cause",
    causes.slice(0, SHOWN).map(({ detail = "", ...cause }) => html("details", {},
      html("summary", {}, html("b", {}, `${count(cause.count)} ${cause.outcome}`), ` in ${cause.family}: `,
        detail.split("\n")[0]),
      note("For example ", configCell(cause.config)), html("pre", {}, detail))),
    causes.length > SHOWN && note(`${count(causes.length - SHOWN)} rarer causes show over their trials' outcomes.`));
}

function courseCards(result, trials) {
  const { analysis } = result, families = trials.families.map((family) => family.name);
  return html("div", { class: "pair" },
    card("Best so far", progressChart(result, trials), legend(families),
      note(count(analysis.trials), analysis.trials === 1 ? " trial" : " trials", result.network && " of whole plans",
        ` in ${duration(analysis.searched_s)}; the best was trial `,
        count(analysis.progress.at(-1).trial), ".")),
    card("Spread of the space", spreadChart(result, trials), legend(families),
      note(`${count(analysis.near_best)} of ${count(analysis.valid)} valid trials are within 5% of the best. `,
        `The median takes ${times(analysis.median_cost / analysis.best_cost)}, the worst `,
        times(analysis.worst_cost / analysis.best_cost), ".")));
}

function searchDetail(result) {
  const trials = result.table && readTrials(result), causes = result.analysis?.causes ?? result.failures ?? [];
  return [
    html("h2", {}, nameOf(result), html("small", {}, ` on ${result.gpu}`)),
    trials?.valid.length > 0 && courseCards(result, trials),
    result.winner && finalistsCards(result),
    result.analysis?.parameters.length > 0 && parametersCard(result),
    causes.length > 0 && failuresCard(causes),
    trials ? trialsCard(result, trials) : note("The folder has no journal of this search, and so no trials.")];
}
