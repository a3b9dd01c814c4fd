// Each control names its key in aria-keyshortcuts. The forms work without this script too.
// It sends them in the background, so that no key is lost, or misread, while a page loads.
const TYPING = 300; // ms: a letter this soon after another is part of a word, and no command
let lastLetter = -Infinity, nextWanted = false;

const control = (key) => document.querySelector(`[aria-keyshortcuts="${CSS.escape(key)}" i]:enabled`);
const isBusy = () => document.body.ariaBusy === "true";

addEventListener("keydown", (event) => {
  const { key, target } = event, inField = target.matches("textarea");
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (key === "Enter" && !(inField && event.shiftKey)) {
    if (!event.repeat && target.matches("a, button, summary")) return;
    event.preventDefault();
    if (event.repeat) return;
    target.blur();
    lastLetter = -Infinity;
    if (isBusy()) nextWanted = true;
    else control("Enter")?.click();
  } else if (inField) {
    lastLetter = key === "Escape" ? -Infinity : event.timeStamp;
    if (key === "Escape") target.blur();
  } else if (key.length === 1) {
    const found = control(key), isTyping = event.repeat || event.timeStamp - lastLetter < TYPING;
    lastLetter = event.timeStamp;
    if (found) event.preventDefault();
    if (found?.matches("textarea")) enter(found);
    else if (!isTyping) found?.click();
  }
});

addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});

addEventListener("submit", async (event) => {
  event.preventDefault();
  if (isBusy()) return;
  document.body.ariaBusy = "true";
  const { target: form, submitter } = event, sent = new URLSearchParams(new FormData(form, submitter));
  const address = submitter.getAttribute("formaction") ?? form.action;
  let saved = false;
  try {
    const reply = await fetch(address, { method: "POST", body: sent });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (!page.forms[0]) throw new Error(page.body.textContent);
    show(page.forms[0], sent);
    history.replaceState(null, "", reply.ok ? reply.url : address);
    saved = reply.ok;
  } catch (error) {
    const why = error instanceof TypeError ? "evalflow does not answer. Run the command again." : error.message;
    const notice = Object.assign(document.createElement("p"), { className: "notice", textContent: `Not saved: ${why}` });
    document.getElementById("notices").replaceChildren(notice);
  }
  document.body.ariaBusy = "false";
  if (saved && nextWanted) control("Enter")?.click();
  nextWanted = false;
});

// The cursor stays in its field, with whatever was typed there since the form was sent.
function show(form, sent) {
  const old = document.forms[0], { name, value } = document.activeElement;
  const inField = document.activeElement.matches("textarea"), before = sent.get(name) ?? "";
  old.replaceWith(form);
  const field = inField && form.elements[name];
  if (field && !field.disabled) {
    if (value.startsWith(before)) field.value += value.slice(before.length);
    enter(field);
  }
  if (form.action !== old.action) scrollTo(0, 0);
  showFiles();
}

function enter(field) {
  field.focus();
  field.selectionStart = field.value.length;
}

function showFiles() {
  for (const figure of document.querySelectorAll("figure[data-file]")) {
    const stored = document.getElementById(`file-${figure.dataset.file}`);
    if (stored) figure.replaceChildren(...stored.cloneNode(true).children);
  }
}
showFiles();

addEventListener("beforeunload", (event) => {
  const fields = [...document.querySelectorAll("textarea")];
  if (fields.some((field) => field.value !== field.defaultValue)) event.preventDefault();
});
