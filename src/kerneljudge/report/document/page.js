"use strict";
// Without this script the page still shows everything, unfolded.
const table = document.getElementById("tasks");
const tasks = [...table.tBodies];
const [filter, verdict, expand, shown] = ["filter", "verdict", "expand", "shown"].map((id) =>
  document.getElementById(id),
);
const collator = new Intl.Collator("en", { numeric: true });

function unfold(task, open) {
  task.rows[1].hidden = !open;
  task.querySelector(".name").setAttribute("aria-expanded", open);
  const link = open && task.querySelector("a.source");
  if (link) link.replaceWith(...document.querySelector(link.hash).cloneNode(true).children);
}

function narrow() {
  const words = filter.value.toLowerCase().split(/\s+/);
  for (const task of tasks) {
    const own = task.dataset.verdict;
    const wanted = verdict.value === "failing" ? own !== "pass" : [own, ""].includes(verdict.value);
    const text = task.dataset.words.toLowerCase();
    task.hidden = !(wanted && words.every((word) => text.includes(word)));
  }
  shown.value = `${tasks.filter((task) => !task.hidden).length} of ${tasks.length} ${table.dataset.rows}`;
}

function sortBy(header) {
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const compare = (first, second) => {
    const [a, b] = [first, second].map((task) => task.rows[0].cells[header.cellIndex].dataset);
    if ("key" in a) return sign * collator.compare(a.key, b.key);
    // A task without a number goes last, whichever the direction.
    return (a.number === "") - (b.number === "") || sign * (a.number - b.number);
  };
  table.append(...tasks.sort(compare));
}

table.addEventListener("click", ({ target }) => {
  const header = target.closest("thead th");
  const task = target.closest("tr.task")?.parentElement;
  if (header?.querySelector("button")) sortBy(header);
  else if (task) unfold(task, task.rows[1].hidden);
});
expand.addEventListener("click", () => {
  const open = expand.textContent === "Expand all";
  for (const task of tasks) unfold(task, open);
  expand.textContent = open ? "Collapse all" : "Expand all";
});
filter.addEventListener("input", narrow);
verdict.addEventListener("change", narrow);

for (const task of tasks) unfold(task, false);
table.classList.add("folding");
document.getElementById("controls").hidden = false;
document.getElementById("sources")?.setAttribute("hidden", "");
narrow();
