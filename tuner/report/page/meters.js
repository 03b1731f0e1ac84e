// What is measured only on request: energy, and hardware counters.

// Energies are in microjoules, and scale as spans in microseconds do.
const inJoules = (text) => text.replace(/s$/, "J");
const energy = (uj) => inJoules(span(uj));

// What a result, or a line of a comparison, is ranked by.
const costOf = (result) => (result.objective === "energy"
  ? { name: "energy", show: energy, tick: (uj) => inJoules(spanTick(uj)), field: "energy_uj", unit: "uj" }
  : { name: "span", show: span, tick: spanTick, field: "span_us", unit: "us" });

function energyCard(entries, baseline) {
  const rows = entries.filter(([, entry]) => entry.energy_uj > 0).map(([title, entry]) => [
    title, entry.family, energy(entry.energy_uj), `±${(100 * entry.energy_spread_uj / entry.energy_uj).toFixed(1)}%`,
    times(baseline?.energy_uj / entry.energy_uj), `${entry.power_w} W`, entry.energy_samples]);
  return rows.length > 0 && card("Energy of a launch",
    table(["", "family", "energy>", "spread>", "vs baseline>", "power>", "windows>"], rows),
    note("The whole board's, idle draw included, with launches back to back and L2 not flushed."));
}

function countersCard(entries) {
  const known = (value, show) => (value === undefined ? "–" : show(value));
  const traffic = (value) => (value < 2 ** 20 ? bytes(value)
    : value < 2 ** 30 ? `${digits(value / 2 ** 20)} MB` : `${digits(value / 2 ** 30)} GB`);
  const rows = entries.filter(([, entry]) => entry.counters).map(([title, { family, counters }]) => [
    title, family, ...[counters.dram_read_bytes, counters.dram_write_bytes, counters.l2_bytes]
      .map((value) => known(value, traffic)),
    known(counters.tensor_active, (share) => [`${(100 * share).toFixed(0)}%`, bar(share)]),
    known(counters.bank_conflicts, count), known(counters.shared_wavefronts, count)]);
  return rows.length > 0 && card("Hardware counters",
    table(["", "family", "DRAM read>", "DRAM written>", "L2 traffic>", "tensor cores>", "bank conflicts>",
      "of wavefronts>"], rows),
    note("Over one run of the whole plan. Output that is still in L2 at its end has not been written to DRAM."));
}
