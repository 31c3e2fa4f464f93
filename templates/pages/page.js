// Sorts and filters each table that is marked for it. Without scripts, all rows still show.
for (const panel of document.querySelectorAll("[data-table]")) {
  const body = panel.querySelector("tbody");
  const search = panel.querySelector("input");
  const status = panel.querySelector("select");
  const rows = [...body.rows];
  const texts = rows.map((row) => (row.dataset.words ?? row.textContent).toLowerCase());

  const filter = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    rows.forEach((row, index) => {
      const wanted = !status.value || row.dataset.status === status.value;
      row.hidden = !(wanted && words.every((word) => texts[index].includes(word)));
    });
    const shown = rows.filter((row) => !row.hidden).length;
    panel.querySelector("output").textContent = `${shown} of ${rows.length}`;
  };
  search.addEventListener("input", filter);
  status.addEventListener("change", filter);
  filter();

  const headings = [...panel.querySelectorAll("thead th")];
  headings.forEach((heading, column) => {
    heading.querySelector("button").addEventListener("click", () => {
      const numeric = heading.classList.contains("number");
      const first = numeric || heading.classList.contains("kind") ? "descending" : "ascending";
      const second = first === "ascending" ? "descending" : "ascending";
      const order = heading.ariaSort === first ? second : first;
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", order);
      const key = (row) => row.cells[column].dataset.value ?? row.cells[column].textContent;
      const compare = (a, b) => (numeric ? key(a) - key(b) : key(a).localeCompare(key(b)));
      const sign = order === "ascending" ? 1 : -1;
      body.append(...[...rows].sort((a, b) => sign * compare(a, b)));
    });
  });
}
