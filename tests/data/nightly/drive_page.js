// Appended to a report of 100,000 trials. It uses the page as a reader would, and leaves its verdict in the title.
const faults = [], timings = [`loading ${performance.now().toFixed(0)} ms`];
addEventListener("error", (event) => faults.push(event.message));
const all = (selector) => [...document.querySelectorAll(selector)];
const named = (selector, text) => all(selector).find((element) => element.textContent.includes(text));
const column = (index) => all("#trials tbody tr").map((row) => row.cells[index].textContent);
const expect = (what, holds) => holds || faults.push(what);

function timed(what, action) {
  const start = performance.now();
  action();
  timings.push(`${what} ${(performance.now() - start).toFixed(0)} ms`);
}

function follow(text) {
  // A real click is a navigation, for whose end Chromium would wait for ever before dumping the page.
  history.replaceState(null, "", named("a", text).href);
  dispatchEvent(new HashChangeEvent("hashchange"));
}

function choose(name, option) {
  const select = document.querySelector(`select[aria-label=${name}]`);
  select.value = option;
  select.dispatchEvent(new Event("change"));
}

try {
  timed("opening the search", () => follow("valley small fp32"));
  for (const title of ["a typical H100", "Roofline", "What changed", "Stages of", "Finalists", "Best so far",
    "Spread of the space", "Which parameters matter", "Failures by cause", "Trials"])
    expect(`a card for ${title}`, named("h3", title));
  expect("the regression", named("td", "regression"));
  expect("stages in order", named("section", "Stages of").textContent.match(/dense1.*1.67×.*pool2.*add up to 12.40 µs/));
  expect("an unfinished run", named("td", "staged provisional"));
  expect("what the roofline lacks", named(".note", "No traffic is stated for toy."));
  expect("all trials", named(".controls", "1 to 25 of 100,000"));
  expect("the fastest first", column(1)[0] === "5.00 µs");
  expect("a small document", all("*").length < 3000);
  expect("finite charts", !/NaN|Infinity|undefined/.test(document.querySelector("main").innerHTML));
  timed("sorting", () => named("#trials th button", "span").click());
  expect("the slowest first", column(1)[0] === "119.5 µs");
  named("#trials th button", "trial").click();
  named(".controls button", "Next").click();
  expect("the second page", column(0)[0] === "26");
  timed("filtering", () => choose("outcome", "compile_error"));
  expect("only failures", column(2).length === 25 && column(2).every((outcome) => outcome === "compile_error"));
  expect("the log", named("pre", "second line of the log"));

  follow("pool2");
  expect("a stage's own search", named("h2", "pool(size=10)") && column(1).length === 2);

  follow("<img");
  expect("a hostile name as text", named("h2", "\x3c/script><img src=x onerror=print>\x3c!--"));
  expect("no element from a name", all("img").length === 0 && all("script").length === 3);
  expect("nothing fetched", performance.getEntriesByType("resource").length === 0);
} catch (error) {
  faults.push(String(error));
}
document.title = faults.length ? `FAILED: ${faults.join("; ")}` : `PASSED: ${timings.join(", ")}`;
