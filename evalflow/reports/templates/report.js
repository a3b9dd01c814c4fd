// The list of cases. Python draws each card; this only filters rows and shows one card at a time.
(async () => {
  const PAGE = 50;
  const explorer = document.querySelector(".explorer");
  const [list, sheet, tally, clear] = [".list", ".sheet", ".tally span", ".tally a"].map(
    (selector) => explorer.querySelector(selector),
  );
  const controls = Object.fromEntries([...explorer.querySelectorAll("[name]")].map((each) => [each.name, each]));
  const plain = document.getElementById("plain");

  // An older browser stops here, and keeps the plain cards.
  const inflater = new DecompressionStream("deflate");
  plain.remove();

  // One JSON object a line, deflated and in base64.
  const packed = atob(document.getElementById("packed").textContent);
  const bytes = new Uint8Array(packed.length).map((_, index) => packed.charCodeAt(index));
  const lines = await new Response(new Blob([bytes]).stream().pipeThrough(inflater)).text();
  const cases = lines.split("\n").filter(Boolean).map((line) => JSON.parse(line));
  for (const each of cases) each.text = (each.text ?? `${each.name}\n${each.views[0][1]}`).toLowerCase();
  let matching = [];
  let current;

  function element(tag, className, ...children) {
    const made = Object.assign(document.createElement(tag), { className });
    made.append(...children);
    return made;
  }

  // A case's marks and reason: those of the chosen scorer, or else of the whole case.
  const view = (each) => each.views[Number(controls.scorer.value)];

  function address(chosen) {
    const filters = Object.values(controls).filter((each) => each.value).map((each) => [each.name, each.value]);
    const pairs = chosen ? [["case", chosen.key], ...filters] : filters;
    return "#" + pairs.map(([name, value]) => `${name}=${encodeURIComponent(value)}`).join("&");
  }

  function row(each) {
    const [marks, reason] = view(each);
    const tags = ["broke", "fixed", "added", "flaky", "error", "unsure"].filter((mark) => marks.includes(mark));
    const dot = element("span", `dot ${marks[0]}`);
    Object.assign(dot, { role: "img", ariaLabel: marks[0] });
    const title = element("span", "title", dot, element("b", "name", each.name));
    title.append(...tags.map((mark) => element("span", `tag ${mark}`, mark)));
    return Object.assign(element("a", "row", title, element("span", "aside name", reason)), { href: address(each) });
  }

  // Rows are made as they are needed, so that filtering takes the same time for any size of run.
  function fill(count) {
    list.append(...matching.slice(list.children.length, count).map(row));
  }

  function filter() {
    const { q, status, category, change, cause, slice } = controls;
    const words = q.value.toLowerCase().split(/\s+/).filter(Boolean);
    const groups = [cause, slice].map(({ name, value }) => value && `${name} ${value}`);
    const marks = [status.value, change.value, ...groups].filter(Boolean);
    matching = cases.filter(
      (each) =>
        marks.every((mark) => view(each)[0].includes(mark)) &&
        ["", each.category].includes(category.value) &&
        words.every((word) => each.text.includes(word)),
    );
    tally.textContent = `${matching.length.toLocaleString("en")} of ${cases.length.toLocaleString("en")} cases`;
    clear.hidden = address() === "#";
    list.replaceChildren();
    fill(PAGE);
  }

  function select(chosen) {
    const at = matching.indexOf(chosen);
    fill(at + PAGE / 2);
    list.querySelector("[aria-current]")?.removeAttribute("aria-current");
    if (at >= 0) {
      list.children[at].ariaCurrent = "true";
      reveal(list.children[at], list);
    }
    if (chosen !== current || !chosen) draw(chosen);
    current = chosen;
  }

  function draw(chosen) {
    sheet.scrollTop = 0;
    if (!chosen?.card) {
      const why = chosen ? "This case did not fit in the file. Open it with evalflow show." : "No case matches.";
      return sheet.replaceChildren(element("p", "empty", why));
    }
    sheet.innerHTML = chosen.card; // escaped by the template, like the rest of the page
    const card = sheet.querySelector(".card");
    card.open = true;
    card.firstElementChild.append(Object.assign(element("a", "link", "Link"), { href: "#" + card.lastElementChild.id }));
    for (const figure of sheet.querySelectorAll("[data-file]")) {
      const content = plain.querySelector(`#file-${figure.dataset.file} > :first-child`);
      figure.prepend(content?.cloneNode(true) ?? element("span", "aside", "The file is not in this report."));
    }
    revealMarks();
  }

  // Scrolls only `box`, where scrollIntoView would move the page too.
  function reveal(item, box) {
    const [inner, outer] = [item.getBoundingClientRect(), box.getBoundingClientRect()];
    box.scrollTop += Math.min(inner.top - outer.top, Math.max(0, inner.bottom - outer.bottom + 24));
  }

  function revealMarks() {
    for (const box of sheet.querySelectorAll("pre, .call")) {
      const mark = box.querySelector("ins, del, mark:not(.supported)");
      if (mark) reveal(mark, box);
    }
  }

  // On a phone the open case covers the list.
  function read(open) {
    explorer.classList.toggle("reading", open);
    revealMarks();
  }

  function remember(chosen) {
    try {
      history.replaceState(null, "", address(chosen));
    } catch {
      // A notebook's frame has no address of its own.
    }
  }

  function move(by) {
    const next = matching[matching.indexOf(current) + by];
    if (next) select(next);
    remember(current);
  }

  // The address holds the filters and the open case, so any view can be shared.
  function follow(hash) {
    const asked = new URLSearchParams(hash.slice(1));
    for (const control of Object.values(controls)) {
      control.value = asked.get(control.name) ?? "";
      if (control.selectedIndex < 0) control.value = "";
    }
    filter();
    const chosen = cases.find((each) => each.key === asked.get("case"));
    select(asked.has("case") ? chosen : matching[0]);
    read(asked.has("case"));
    if (hash.includes("=")) explorer.scrollIntoView();
  }

  explorer.addEventListener("input", ({ target }) => {
    // Whoever picks a scorer most often wants its misses.
    const hasMisses = () => cases.some((each) => view(each)[0].includes("missed"));
    if (target === controls.scorer && target.value && !controls.status.value && hasMisses()) controls.status.value = "missed";
    filter();
    select(matching.includes(current) ? current : matching[0]);
    remember();
  });
  list.addEventListener("scroll", () => {
    if (list.scrollTop + 3 * list.clientHeight > list.scrollHeight) fill(list.children.length + PAGE);
  });
  sheet.addEventListener("click", ({ target }) => {
    target.closest("img")?.classList.toggle("whole");
    const claim = target.closest("[data-claim]");
    if (!claim || !getSelection().isCollapsed) return;
    for (const each of sheet.querySelectorAll(".chosen")) each.classList.remove("chosen");
    const same = [...claim.closest(".attempt, .body").querySelectorAll(`[data-claim="${claim.dataset.claim}"]`)];
    for (const each of same) each.classList.add("chosen");
    // From the output to the verdict, from there to the passage, and back.
    const next = same[(same.indexOf(claim) + 1) % same.length];
    next.closest("details").open = true;
    next.scrollIntoView({ block: "nearest" });
  });
  document.addEventListener("click", (event) => {
    const [link, button] = ["a[href^='#'][href*='=']", "[data-move]"].map((kind) => event.target.closest(kind));
    if (button) Number(button.dataset.move) ? move(Number(button.dataset.move)) : (read(false), remember());
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    const hash = link.getAttribute("href");
    if (list.contains(link)) {
      // The list stays as it is, and keeps its place and its focus.
      event.preventDefault();
      select(matching[[...list.children].indexOf(link)]);
      read(true);
      remember(current);
    } else if (hash === location.hash) follow(hash); // the browser sends no event for this
  });
  document.addEventListener("keydown", (event) => {
    const typing = event.target.matches("input, select");
    const inList = event.target === controls.q || list.contains(event.target);
    const by = (!typing && { j: 1, k: -1 }[event.key]) || (inList && { ArrowDown: 1, ArrowUp: -1 }[event.key]);
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (by) move(by);
    else if (event.key === "/" && !typing) controls.q.select(), controls.q.focus();
    else if (event.key === "Enter" && event.target === controls.q) read(true), sheet.focus();
    else if (event.key === "Escape") return read(false), controls.q.blur();
    else return;
    event.preventDefault();
    explorer.scrollIntoView();
  });
  addEventListener("hashchange", () => (location.hash.includes("=") ? follow(location.hash) : read(false)));

  const categories = [...new Set(cases.map((each) => each.category))].sort();
  controls.category.append(...categories.map((name) => new Option(name, name)));
  controls.category.hidden = categories.length < 2;
  explorer.hidden = false;
  follow(location.hash);
})();
