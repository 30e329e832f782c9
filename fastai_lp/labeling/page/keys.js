// Keys and buttons, and the start.

const POLL_MS = 1000;
const LINE = 40; // pixels that an arrow key scrolls the text by

const TOOLS = {
  f: () => openBulk({ focus: "word" }),
  b: () => openBulk({ name: nextClass() }),
  g: () => (open("groups-dialog"), act(showGroups)),
  r: openReview,
  c: () => (open("classes-dialog"), showClassForms()),
};
const scrollText = (pixels) => () => $("text").scrollBy(0, pixels);

const toggle = (box) => box && (box.closest(".item").scrollIntoView({ block: "nearest" }), box.click());

function rowAction({ key, target }) {
  if (target === $("filter")) {
    const atCursor = () => ($("filter").value.trim() ? $("classes").children[cursor]?.click() : confirm());
    return { Enter: atCursor, Escape: leaveSearch, ArrowDown: () => moveCursor(1), ArrowUp: () => moveCursor(-1) }[key];
  }
  if (key === "Enter") return target.matches("button, a") ? undefined : confirm;
  if (NUMBER_KEYS.includes(key)) return () => choose(status.classes[NUMBER_KEYS.indexOf(key)]?.name);
  const page = 0.9 * $("text").clientHeight;
  const pixels = { ArrowDown: LINE, ArrowUp: -LINE, PageDown: page, PageUp: -page }[key];
  if (pixels && $("text").scrollHeight > $("text").clientHeight) return scrollText(pixels);
  return { ...TOOLS, s: skip, u: undo, "/": () => $("filter").focus() }[key.toLowerCase()];
}

function dialogAction({ key, target }) {
  const isTyping = target.matches("input:not([type=checkbox])");
  if (key === "Enter" && target === $("review-word")) return () => $("review-title").focus();
  const isBulk = $("bulk-dialog").open;
  if (isBulk && key === "Enter" && isTyping) return () => $(target === $("word") ? "bulk-class" : "bulk-accept").focus();
  if (isBulk && key === "Enter" && !target.matches("button")) return acceptTicked;
  if (isBulk && NUMBER_KEYS.includes(key) && !isTyping) return () => toggle($("bulk-rows").querySelectorAll("input")[NUMBER_KEYS.indexOf(key)]);
  return key.toLowerCase() === "u" && !isTyping ? undo : undefined;
}

// The second click of a double click would land on whatever has taken the place of the first one's target.
const ignoreSecondClick = (event) => {
  if (event.detail < 2 || event.target.matches(".footer [value]")) return; // paging may be quick
  event.preventDefault();
  event.stopPropagation();
};
addEventListener("click", ignoreSecondClick, { capture: true });

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const action = openDialog() ? dialogAction(event) : rowAction(event);
  const mustNotRepeat = event.repeat && (event.key === "Enter" || !/^(Arrow|Page)/.test(event.key)); // it would label rows unseen
  if (action || (event.repeat && event.key === "Enter")) event.preventDefault();
  if (!mustNotRepeat) action?.();
});

// After a dialog, the row on show may have got a label, or lost its class.
const afterDialog = () =>
  act(async () => {
    if (openDialog()) return;
    const shown = current && (await askRow(current.row));
    const isSame = shown && JSON.stringify(shown.classes) === JSON.stringify(current.classes);
    if (isSame) $("why").textContent = reasonFor(shown);
    else showRow(await askNext());
  });

for (const dialog of document.querySelectorAll("dialog")) dialog.onclose = afterDialog;
for (const each of document.querySelectorAll("nav button")) each.onclick = TOOLS[each.ariaKeyShortcuts];
for (const each of document.querySelectorAll(".undo")) each.onclick = undo;
for (const id of ["bulk-before", "bulk-after"]) $(id).onclick = () => ((bulk.start = Number($(id).value)), showScreenful());
for (const id of ["review-before", "review-after"]) $(id).onclick = () => ((reviewStart = Number($(id).value)), showReview());
$("word").oninput = () => ((bulk = { group: null, start: 0 }), showScreenful());
$("bulk-class").oninput = () => bulk.group || $("word").value.trim() || showScreenful();
$("review-word").oninput = $("review-class").onchange = () => ((reviewStart = 0), showReview());
$("filter").oninput = () => moveCursor(-cursor);
$("bulk-accept").onclick = acceptTicked;
$("bulk-dialog").onscroll = markSeen;
$("confirm").onclick = thenFocusCard(confirm);
$("skip").onclick = thenFocusCard(skip);
const settleLost = (bring_back) => () => actOnShown(() => change("settle_lost", { bring_back }).then(askNext).then(showRow));
[$("bring-back").onclick, $("let-stand").onclick] = [settleLost(true), settleLost(false)];
$("train").onclick = () => act(() => ask("train"));
$("report").href = `report?token=${encodeURIComponent(token)}`;

await act(async () => showRow(await askNext()));
setInterval(() => ask("status").catch((error) => error.isRefusal && ($("error").textContent = error.message)), POLL_MS);
