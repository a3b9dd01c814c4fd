// The viewer's keys. A link names its key in aria-keyshortcuts, and j and k go through the rows.
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.target.matches("input, select")) return;
  document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}"]`)?.click();
  const by = { j: 1, k: -1 }[event.key];
  const rows = [...document.querySelectorAll(".listing tbody th a, .diff h3 a:last-of-type")].filter((each) => each.checkVisibility());
  if (by) rows[Math.max(0, rows.indexOf(document.activeElement) + by)]?.focus();
});
