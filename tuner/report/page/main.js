// Draws the overview once, and below it the search that the address names.

const report = JSON.parse(document.getElementById("facts").textContent);
report.results.forEach((result, index) => { result.number = index + 1; });
const detail = html("div", { id: "search" });

function showSearch() {
  const result = report.results[Number(location.hash.slice(1)) - 1] ?? report.results[0];
  for (const row of document.querySelectorAll("[data-result]"))
    row.classList.toggle("chosen", Number(row.dataset.result) === result.number);
  detail.replaceChildren(html("div", {}, result && searchDetail(result)));
}

document.body.append(html("main", {},
  html("h1", {}, "Tunefork report", html("small", {}, ` ${report.date}, tune ${report.tunefork}`)),
  overview(report, (result) => { location.hash = result.number; }), detail));
addEventListener("hashchange", () => {
  showSearch();
  detail.scrollIntoView();
});
showSearch();
