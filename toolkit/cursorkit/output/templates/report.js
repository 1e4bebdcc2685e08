"use strict";
// Every row is in the page, for printing and for browsers without scripts. Only the first few
// are laid out on screen, which is what keeps a long table quick.
const ROWS_AT_FIRST = Number(document.body.dataset.rows);
const ROWS_PER_STEP = 200;
const collator = new Intl.Collator("en", { numeric: true });
const fold = (text) => text.normalize("NFKC").toLowerCase();

function enliven(section) {
  const body = section.querySelector("tbody");
  const filter = section.querySelector("input");
  const status = section.querySelector("output");
  const more = section.querySelector(".more");
  const headers = [...section.querySelectorAll("th")];
  const rows = Array.from(body.rows, (element) => ({ element, text: null, key: null }));
  const total = status.textContent;
  let limit = ROWS_AT_FIRST;

  function textOf(row) {
    if (row.text === null) {
      let text = "";
      for (let cell = row.element.firstChild; cell; cell = cell.nextSibling) {
        text += cell.textContent + " ";
      }
      row.text = fold(text);
    }
    return row.text;
  }

  function show() {
    const words = fold(filter.value).split(/\s+/).filter(Boolean);
    let found = 0;
    for (const row of rows) {
      const isMatch = words.every((word) => textOf(row).includes(word));
      if (isMatch) found += 1;
      row.element.toggleAttribute("hidden", !isMatch);
      if (isMatch) row.element.classList.toggle("later", found > limit);
    }
    status.textContent = words.length
      ? `${found.toLocaleString("en")} of ${total} for “${filter.value.trim()}”`
      : total;
    if (found <= limit && document.activeElement === more) filter.focus({ preventScroll: true });
    more.hidden = found <= limit;
  }

  function sortBy(header) {
    const column = headers.indexOf(header);
    const isNumber = header.classList.contains("number");
    const isTime = header.classList.contains("time");
    const current = header.getAttribute("aria-sort");
    const descending = current ? current === "ascending" : isNumber || isTime;
    for (const row of rows) {
      const cell = row.element.children[column];
      row.key = isNumber ? Number(cell.dataset.order ?? cell.textContent) : cell.textContent;
    }
    const compare = isNumber ? (a, b) => a - b : collator.compare;
    const sign = descending ? -1 : 1;
    rows.sort((a, b) => (a.key === "") - (b.key === "") || sign * compare(a.key, b.key));
    for (const other of headers) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", descending ? "descending" : "ascending");
    body.replaceChildren();
    for (const row of rows) body.append(row.element);
    show();
  }

  filter.addEventListener("input", () => {
    limit = ROWS_AT_FIRST;
    show();
  });
  more.addEventListener("click", () => {
    limit += ROWS_PER_STEP;
    show();
  });
  for (const header of headers) header.addEventListener("click", () => sortBy(header));
}

document.querySelectorAll(".listing").forEach(enliven);
