// The table of trials. All of them are sorted and filtered as plain arrays; only one page is ever in the document.

// The places in a row, as analysis.c writes it. The parameters' values follow, as positions in their lists.
const [FAMILY, OUTCOME, CAUSE, SPAN, ENERGY, SEARCHED, REGISTERS, SPILLS, SHARED, OCCUPANCY, VALUES] =
  Array(11).keys();
const PAGE_ROWS = 25;
const rowCost = (row) => row[ENERGY] || row[SPAN];

function readTrials(result) {
  const rows = JSON.parse(result.table.rows);
  return { ...result.table, rows, valid: rows.filter((row) => result.table.outcomes[row[OUTCOME]] === "timed") };
}

// A column's `key` gives what to sort by, or undefined for a row that has none and so goes last.
function trialColumns(result, trials, family) {
  const causes = new Map(result.analysis.causes.map((cause) => [cause.number, cause.detail]));
  const figure = (title, place, show) => ({
    title, figure: true, key: (row) => (row[REGISTERS] || row[place] ? row[place] : undefined), show });
  const valueOf = (row, i) => trials.families[row[FAMILY]].parameters[i].values[row[VALUES + i]];
  const columns = [
    { title: "trial", figure: true, key: (row, index) => index + 1 },
    ...(result.objective === "energy"
      ? [{ title: "energy", figure: true, key: (row) => row[ENERGY] || undefined, show: energy }] : []),
    { title: "span", figure: true, key: (row) => row[SPAN] || undefined, show: span },
    { title: "outcome", key: (row) => trials.outcomes[row[OUTCOME]],
      hint: (row) => !row[SPAN] && causes.get(row[CAUSE]) },
    { title: "family", key: (row) => trials.families[row[FAMILY]].name },
    figure("occupancy", OCCUPANCY, percent), figure("registers", REGISTERS), figure("spills", SPILLS, bytes),
    figure("shared", SHARED, bytes)];
  if (family >= 0)
    return columns.concat(trials.families[family].parameters.map(({ name }, i) => ({
      title: name, figure: true, key: (row) => valueOf(row, i) })));
  return columns.concat({ title: "configuration", show: (text) => html("code", {}, text), key: (row) =>
    trials.families[row[FAMILY]].parameters.map(({ name }, i) => `${name}=${valueOf(row, i)}`).join(" ") });
}

function orderTrials(trials, view, column) {
  const order = [], keys = [];
  trials.rows.forEach((row, index) => {
    if ((view.family < 0 || row[FAMILY] === view.family) && (view.outcome < 0 || row[OUTCOME] === view.outcome))
      order.push(index);
    keys.push(order.at(-1) === index ? column.key(row, index) : undefined);
  });
  return order.sort((a, b) => (keys[a] === undefined) - (keys[b] === undefined) ||
    view.direction * ((keys[a] > keys[b]) - (keys[a] < keys[b])));
}

function trialRow(row, index, columns) {
  return html("tr", {}, columns.map(({ key, show = String, figure, hint }) => {
    const value = key(row, index);
    return html("td", { class: figure && "figure", title: hint?.(row) }, value === undefined ? "–" : show(value));
  }));
}

function trialsCard(result, trials) {
  const BY_COST = { column: 1, direction: 1 };
  const view = { family: trials.families.length === 1 ? 0 : -1, outcome: -1, ...BY_COST };
  const sheet = html("table", { id: "trials" }), position = html("span", { class: "note" });
  let columns, order, first;

  function turnTo(start) {
    if (start < 0 || (start > 0 && start >= order.length)) return;
    first = start;
    const shown = order.slice(first, first + PAGE_ROWS);
    sheet.tBodies[0].replaceChildren(...shown.map((index) => trialRow(trials.rows[index], index, columns)));
    position.textContent = `${count(first + Math.min(1, shown.length))} to ${count(first + shown.length)} of ` +
      count(order.length);
  }

  function update(changes) {
    Object.assign(view, changes);
    columns = trialColumns(result, trials, view.family);
    order = orderTrials(trials, view, columns[view.column]);
    const heading = ({ title, figure }, column) => html("th", {
      class: figure && "figure",
      "aria-sort": column === view.column && (view.direction > 0 ? "ascending" : "descending"),
    }, html("button", {
      click: () => update({ column, direction: column === view.column ? -view.direction : 1 }),
    }, title));
    sheet.replaceChildren(html("thead", {}, html("tr", {}, columns.map(heading))), html("tbody"));
    turnTo(0);
  }

  const filter = (name, everything, choices) => html("select", {
    "aria-label": name, change: (event) => update({ [name]: event.target.selectedIndex - 1, ...BY_COST }),
  }, [everything, ...choices].map((choice) => html("option", {}, choice)));
  update({});
  return card("Trials",
    html("p", { class: "controls" },
      trials.families.length > 1 && filter("family", "all families", trials.families.map((family) => family.name)),
      filter("outcome", "all outcomes", trials.outcomes),
      html("button", { click: () => turnTo(first - PAGE_ROWS) }, "Previous"),
      html("button", { click: () => turnTo(first + PAGE_ROWS) }, "Next"), position),
    html("div", { class: "scroll" }, sheet));
}
