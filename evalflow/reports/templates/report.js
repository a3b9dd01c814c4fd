// The list of cases. Python draws each card; this only filters rows and shows one card at a time.
(async () => {
  const PAGE = 50;
  const explorer = document.querySelector(".explorer");
  const [list, sheet, tally, clear] = [".list", ".sheet", ".tally span", ".tally a"].map(
    (selector) => explorer.querySelector(selector),
  );
  const controls = Object.fromEntries([...explorer.querySelectorAll("[name]")].map((each) => [each.name, each]));
  const plain = document.getElementById("plain");

  // One JSON object a line, deflated and in base64.
  async function unpack(base64) {
    const packed = atob(base64);
    const bytes = new Uint8Array(packed.length).map((_, index) => packed.charCodeAt(index));
    const lines = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).text();
    return lines.split("\n").filter(Boolean).map((line) => JSON.parse(line));
  }

  const cases = await unpack(document.getElementById("packed").textContent);
  plain.remove(); // an older browser has stopped by now, and keeps the plain cards
  const byKey = new Map(cases.map((each) => [each.key, each]));
  for (const each of cases) {
    each.lowerName = each.name.toLowerCase();
    each.text = (each.text ?? `${each.name} ${each.views[0][1]}`).toLowerCase();
  }
  const phone = matchMedia("(max-width: 900px)");
  const parts = {};
  let matching = [];
  let current;

  function element(tag, className, ...children) {
    const made = Object.assign(document.createElement(tag), { className });
    made.append(...children);
    return made;
  }

  // A case's marks and reason: those of the chosen scorer, or else of the whole case.
  const view = (each) => each.views[controls.scorer.selectedIndex];

  function address(chosen) {
    const filters = Object.values(controls).filter((each) => each.value).map((each) => [each.name, each.value]);
    const pairs = chosen ? [["case", chosen.key], ...filters] : filters;
    return "#" + pairs.map(([name, value]) => `${name}=${encodeURIComponent(value)}`).join("&");
  }

  function row(each) {
    const [marks, reason] = view(each);
    const tags = ["broke", "fixed", "added", "flaky", "error", "unsure", "passes by pass_rule"].filter((mark) => marks.includes(mark));
    const dot = element("span", `dot ${marks[0]}`);
    Object.assign(dot, { role: "img", ariaLabel: marks[0] });
    const title = element("span", "title", dot, element("b", "name", each.name));
    title.append(...tags.map((mark) => element("span", `tag ${mark.replaceAll(" ", "-")}`, mark)));
    return Object.assign(element("a", "row", title, element("span", "aside name", reason)), { href: address(each), tabIndex: -1 });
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
    // A case with that very name comes first, and then those whose name holds the phrase.
    const phrase = words.join(" ");
    const rank = ({ lowerName }) => (lowerName === phrase ? 0 : lowerName.includes(phrase) ? 1 : 2);
    if (phrase) matching = [0, 1, 2].flatMap((place) => matching.filter((each) => rank(each) === place));
    tally.textContent = `${matching.length.toLocaleString("en")} of ${cases.length.toLocaleString("en")} cases`;
    clear.hidden = address() === "#";
    list.replaceChildren();
    fill(PAGE);
  }

  function select(chosen) {
    const at = matching.indexOf(chosen);
    fill(at + PAGE / 2);
    // Tab stops at one row only, so that the open case is a few presses from the filters.
    const focused = list.contains(document.activeElement);
    Object.assign(list.querySelector("[aria-current]") ?? {}, { ariaCurrent: null, tabIndex: -1 });
    if (at >= 0) {
      Object.assign(list.children[at], { ariaCurrent: "true", tabIndex: 0 });
      if (focused) list.children[at].focus({ preventScroll: true });
      reveal(list.children[at], list);
    }
    const changed = chosen !== current || !chosen;
    current = chosen;
    if (changed) draw(chosen);
    sheet.querySelector(".copy")?.setAttribute("href", address(chosen));
  }

  // In the viewer, later cards come in parts. Each is a script that leaves its content on its own tag.
  async function load(part) {
    const script = Object.assign(document.createElement("script"), { src: `cards-${part}.js` });
    await new Promise((onload, onerror) => document.head.append(Object.assign(script, { onload, onerror })));
    const [{ keys, cards, figures }] = await unpack(script.dataset.packed);
    keys.forEach((key, at) => (byKey.get(key).card = cards[at]));
    plain.insertAdjacentHTML("beforeend", figures);
  }

  function cardOf({ card }) {
    const holder = Object.assign(document.createElement("div"), { innerHTML: card }); // escaped by the template
    for (const figure of holder.querySelectorAll("[data-file]")) {
      const content = plain.querySelector(`#file-${figure.dataset.file} > :first-child`);
      figure.prepend(content?.cloneNode(true) ?? element("span", "aside", "The file is not in this report."));
    }
    return Object.assign(holder.querySelector(".card"), { open: true });
  }

  async function draw(chosen) {
    const say = (words) => sheet.replaceChildren(element("p", "empty", words));
    sheet.scrollTop = 0;
    if (chosen && !chosen.card && "part" in chosen) {
      say("Loading…");
      await (parts[chosen.part] ??= load(chosen.part)).catch(() => delete parts[chosen.part]);
      if (chosen !== current) return;
    }
    if (!chosen?.card) return say(chosen ? "This case cannot be shown here. Open it with evalflow show." : "No case matches.");
    const card = cardOf(chosen);
    const link = (words, kind, href) => card.firstElementChild.append(Object.assign(element("a", kind, words), { href }));
    if (chosen.history) link("Across runs", "link", chosen.history);
    link("Link", "link copy", address(chosen));
    sheet.replaceChildren(card);
    revealMarks();
  }

  // Where the clipboard is closed to the page, the link is still in the address bar.
  async function copy(link) {
    remember(current);
    const copied = await navigator.clipboard?.writeText(link.href).then(() => true, () => false);
    link.textContent = copied ? "Copied" : "In the address bar";
    setTimeout(() => (link.textContent = "Link"), 1500);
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

  function remember(chosen, { asNewPage = false } = {}) {
    try {
      if (asNewPage) history.pushState("from the list", "", address(chosen));
      else history.replaceState(history.state, "", address(chosen));
    } catch {
      // A notebook's frame has no address of its own.
    }
  }

  function backToList() {
    if (history.state) return history.back();
    read(false);
    remember();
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
    const chosen = byKey.get(asked.get("case"));
    select(asked.has("case") ? chosen : matching[0]);
    read(asked.has("case"));
    if (hash.includes("=")) explorer.scrollIntoView();
  }

  explorer.addEventListener("input", ({ target }) => {
    // Whoever picks a scorer most often wants its misses.
    const hasMisses = () => cases.some((each) => view(each)[0].includes("missed"));
    if (target === controls.scorer && target.value && !controls.status.value && hasMisses()) controls.status.value = "missed";
    filter();
    const stays = target !== controls.q && matching.includes(current);
    select(stays ? current : matching[0]);
    remember(phone.matches ? undefined : current);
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
    if (button) Number(button.dataset.move) ? move(Number(button.dataset.move)) : backToList();
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    const hash = link.getAttribute("href");
    if (link.matches(".copy")) {
      event.preventDefault();
      copy(link);
    } else if (list.contains(link)) {
      // The list stays as it is, and keeps its place and its focus.
      event.preventDefault();
      select(matching[[...list.children].indexOf(link)]);
      read(true);
      remember(current, { asNewPage: phone.matches });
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
    else if (event.key === "Escape") return phone.matches && backToList(), controls.q.blur();
    else return;
    event.preventDefault();
    explorer.scrollIntoView();
  });
  addEventListener("hashchange", () => {
    // On the way back from a case, the list keeps its place.
    const sameList = phone.matches && location.hash === address() && explorer.matches(".reading");
    location.hash.includes("=") && !sameList ? follow(location.hash) : read(false);
  });

  // Paper gets each case with a miss once, in place of the list.
  const printed = element("div", "printed");
  explorer.after(printed);
  addEventListener("beforeprint", () => {
    const missed = cases.filter(({ views: [[marks]] }) => marks.includes("missed"));
    const brief = (each) => element("p", "panel", element("b", "name", each.name), " ", each.views[0][1]);
    printed.replaceChildren(...missed.map((each, at) => (each.card && at < 200 ? cardOf(each) : brief(each))));
  });
  addEventListener("afterprint", () => printed.replaceChildren());

  const categories = [...new Set(cases.map((each) => each.category))].sort();
  controls.category.append(...categories.map((name) => new Option(name, name)));
  controls.category.hidden = categories.length < 2;
  explorer.hidden = false;
  follow(location.hash);
})();
