"use strict";

const inWords = new Intl.Collator("en", { numeric: true }).compare;

function sortBy(head) {
  const table = head.closest("table");
  const sign = head.ariaSort === "ascending" ? -1 : 1;
  const numeric = head.classList.contains("number");
  const key = (row) => row.cells[head.cellIndex].dataset.key;
  const rows = [...table.tBodies[0].rows];
  const filled = rows.filter((row) => key(row) !== undefined);
  filled.sort((a, b) => sign * (numeric ? key(a) - key(b) : inWords(key(a), key(b))));
  table.tBodies[0].append(...filled, ...rows.filter((row) => key(row) === undefined));
  for (const other of head.parentElement.cells) other.ariaSort = null;
  head.ariaSort = sign > 0 ? "ascending" : "descending";
}

for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}

addEventListener("beforeprint", () => {
  const closed = document.querySelectorAll("details:not([open])");
  const open = (state) => closed.forEach((details) => (details.open = state));
  open(true);
  addEventListener("afterprint", () => open(false), { once: true });
});
