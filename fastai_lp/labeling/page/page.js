// The labeling page. Users' text only ever goes into text nodes and attribute values, never into markup.

const token = new URLSearchParams(location.search).get("token");
const tab = crypto.randomUUID();
const $ = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(100 * share)}%`;
const NUMBER_KEYS = [..."1234567890"];
const POLL_MS = 1000;

let status = { classes: [] }; // the server's latest
let current = null; // the row on show
let chosen = new Set(); // its classes, by position
let busy = false; // a key pressed now was meant for a row that is about to go
const undoable = [];

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Talking to the server

async function ask(action, values = {}) {
  const request = { method: "POST", headers: { "X-Token": token }, body: JSON.stringify({ tab, ...values }) };
  const response = await fetch(`/api/${action}`, request).catch(() => null);
  if (!response || response.status === 403) {
    throw new Error("The server has stopped, so that was not saved. Start it again, and open the address that it prints.");
  }
  const answer = await response.json();
  if (answer.error) throw new Error(answer.error);
  adopt(answer.status);
  return answer.result;
}

async function act(work) {
  if (busy) return;
  busy = true;
  try {
    await work();
    $("error").textContent = "";
  } catch (error) {
    $("error").textContent = error.message;
    if (current) await ask("show", { row: current.row }).then(showRow, () => {}); // another tab may have changed it
  } finally {
    busy = false;
  }
}

function adopt(latest) {
  const names = ({ classes }) => JSON.stringify(classes.map(({ name, description }) => [name, description]));
  const hasOtherClasses = names(latest) !== names(status);
  status = latest;
  if (hasOtherClasses) showClasses();
  showStatus();
}

// The row and its classes

function showRow(row) {
  current = row;
  chosen = new Set(row?.classes ?? (status.several ? row?.guess : null) ?? []);
  $("text").textContent = row?.text ?? "Every row has a label, or was skipped.";
  $("text").scrollTop = 0;
  $("card").dataset.row = row?.row ?? "";
  $("why").textContent = reasonFor(row);
  const cells = (row?.columns ?? []).flatMap(([name, cell]) => [make("dt", {}, name), make("dd", { dir: "auto" }, cell)]);
  $("columns").replaceChildren(...cells);
  $("filter").value = "";
  showClasses();
  if (!document.querySelector("dialog[open]")) $("card").focus({ preventScroll: true });
}

function reasonFor(row) {
  if (!row) return "";
  if (row.classes) return `Labeled ${namesOf(row.classes)}. Choose again to correct it.`;
  return row.at_random ? "Drawn at random to measure accuracy, so no guess is shown" : "Picked to teach the model";
}

const namesOf = (places) => places.map((place) => status.classes[place].name).join(", ") || "none";

function matchingClasses() {
  const wanted = $("filter").value.trim().toLowerCase();
  const all = status.classes.map((each, place) => ({ ...each, place }));
  const rank = ({ name }) => (name.toLowerCase() === wanted ? 0 : name.toLowerCase().startsWith(wanted) ? 1 : 2);
  const found = all.filter(({ name, description }) => `${name} ${description}`.toLowerCase().includes(wanted));
  return wanted ? found.sort((a, b) => rank(a) - rank(b)) : all;
}

function showClasses() {
  const typed = $("filter").value.trim();
  const focused = document.activeElement.dataset?.place;
  const buttons = matchingClasses().map(({ name, description, place }) => {
    const isGuess = current?.guess?.includes(place);
    const key = place < NUMBER_KEYS.length ? [make("kbd", {}, NUMBER_KEYS[place]), " "] : [];
    const properties = { title: description, className: isGuess ? "guess" : "", ariaPressed: String(chosen.has(place)) };
    const button = make("button", { ...properties, onclick: () => choose(place) }, ...key, make("bdi", {}, name));
    if (isGuess) button.append(" ", make("small", {}, "guess"));
    button.dataset.place = place;
    return button;
  });
  if (typed && !status.classes.some(({ name }) => name.toLowerCase() === typed.toLowerCase())) {
    buttons.push(make("button", { onclick: () => addAndChoose(typed) }, `Add the class “${typed}”`));
  }
  $("classes").replaceChildren(...buttons);
  buttons.find((button) => focused && button.dataset.place === focused)?.focus();

  const offer = status.several ? [...chosen] : current?.guess;
  $("confirm").hidden = !(current && offer);
  if (offer) $("confirm").firstChild.textContent = `${status.several ? "Save" : "Accept"}: ${namesOf(offer)}`;
  $("skip").disabled = !current;
  $("undo").disabled = !undoable.length;
}

function choose(place) {
  if (!current || place >= status.classes.length) return;
  if (!status.several) return save([place]);
  if (!chosen.delete(place)) chosen.add(place);
  $("filter").value = "";
  showClasses();
}

async function addAndChoose(name) {
  await act(() => ask("name_class", { place: null, name }));
  const place = status.classes.findIndex((each) => each.name === name);
  if (place >= 0) choose(place);
}

function confirm() {
  if (current && !$("confirm").hidden) save(status.several ? [...chosen].sort((a, b) => a - b) : current.guess);
}

const save = (classes) =>
  act(async () => {
    const { row, classes: was } = current;
    await ask("label", { row, classes, was });
    undoable.push({ action: "label", values: { row, classes: was, was: classes } });
    showRow(await ask("next"));
  });

const skip = () =>
  act(async () => {
    if (!current) return;
    if (!current.classes) {
      await ask("skip", { row: current.row });
      undoable.push({ action: "skip", values: { row: current.row, skipped: false } });
    }
    showRow(await ask("next"));
  });

const undo = () =>
  act(async () => {
    if (!undoable.length) return;
    const { action, values } = undoable.pop();
    current = { row: values.row }; // shown even if another tab has changed it since
    await ask(action, values);
    showRow(await ask("show", { row: values.row }));
  });

// The estimate and the model

function showStatus() {
  const { labeled, rows, file, read, trouble, curve, training } = status;
  const say = (id, text) => $(id).textContent !== text && ($(id).textContent = text);
  say("count", `${labeled.toLocaleString()} of ${rows.toLocaleString()} rows labeled, saved in ${file}`);
  say("reading", trouble || (read < 1 ? `Reading the table: ${percent(read)}. You can label meanwhile.` : ""));
  say("estimate", estimateOf(curve.at(-1)));
  say("trend", trendOf(curve));
  drawCurve(curve);

  const isRunning = training.state === "running";
  const share = training.message.match(/(\d+)%\s*\|/);
  say("training", training.message.replace(/\|.*\|/, "") || (isRunning ? "Starting…" : ""));
  $("train").disabled = isRunning;
  $("progress").hidden = !isRunning;
  if (share) $("progress").value = share[1];
  else $("progress").removeAttribute("value");
  $("report").hidden = training.state !== "done";
}

function estimateOf(point) {
  if (!point) return "Unknown, until a few rows that were drawn at random have labels.";
  const range = `${percent(point.low)} to ${percent(point.high)}`;
  return `${status.several ? "Micro-F1" : "Accuracy"} ${percent(point.value)}, likely ${range}, from ${point.rows} random rows.`;
}

function trendOf(curve) {
  const last = curve.at(-1);
  const half = curve.findLast((point) => 2 * point.labels <= last.labels);
  if (!half) return last ? "When the line flattens, more labels add little." : "";
  if (half.value < last.low) return `It has risen clearly since ${half.labels} labels, so more are likely to pay.`;
  return `No clear rise since ${half.labels} labels, though a small one could hide in the interval.`;
}

function drawCurve(curve) {
  const shape = (tag, attributes, text = "") => {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
    return element;
  };
  if (!curve.length) return;
  const most = curve.at(-1).labels;
  const x = (labels) => 38 + (254 * labels) / most;
  const y = (share) => 148 - 140 * share;
  const along = (name) => curve.map((point) => `${x(point.labels)},${y(point[name])}`);
  $("curve").replaceChildren(
    ...[0, 0.25, 0.5, 0.75, 1].flatMap((share) => [
      shape("line", { class: "grid", x1: x(0), x2: x(most), y1: y(share), y2: y(share) }),
      shape("text", { x: x(0) - 5, y: y(share) + 4, "text-anchor": "end" }, percent(share)),
    ]),
    shape("polygon", { class: "band", points: [...along("high"), ...along("low").reverse()].join(" ") }),
    shape("polyline", { class: "line", points: along("value").join(" ") }),
    shape("circle", { cx: x(most), cy: y(curve.at(-1).value), r: 3.5 }),
    shape("text", { x: x(0), y: 165 }, "0"),
    shape("text", { x: x(most), y: 165, "text-anchor": "end" }, `${most} labels`),
  );
}

// Finding and reviewing rows

let listing = "find";

function openRows(action) {
  if (action !== listing) $("word").value = "";
  listing = action;
  $("rows-title").textContent = action === "find" ? "Find unlabeled rows" : "Review labels, the most doubtful first";
  $("rows").replaceChildren();
  $("rows-dialog").showModal();
  $("word").select();
  listRows();
}

async function listRows() {
  const word = $("word").value;
  const found = await ask(listing, { word }).catch((error) => ({ error }));
  if (word !== $("word").value) return; // a later search is under way
  const { total, rows = [], error } = found;
  $("total").textContent = error?.message ?? `${total.toLocaleString()} ${total === 1 ? "row" : "rows"}${total > rows.length ? `; the first ${rows.length}` : ""}`;
  const open = (row) => {
    $("rows-dialog").close();
    act(async () => showRow(await ask("show", { row })));
  };
  const item = ({ row, text, classes }) =>
    make("button", { onclick: () => open(row) }, ...(classes ? [make("strong", {}, namesOf(classes))] : []), make("bdi", {}, text));
  $("rows").replaceChildren(...rows.map(item));
}

// Adding and renaming classes

function classForm({ name = "", description = "" }, place = null) {
  const inputs = [
    make("input", { value: name, required: true, placeholder: "A new class", ariaLabel: name ? `Name of ${name}` : "A new class" }),
    make("input", { value: description, placeholder: "Description", ariaLabel: `Description of ${name || "the new class"}` }),
  ];
  const onsubmit = async (event) => {
    event.preventDefault();
    try {
      await ask("name_class", { place, name: inputs[0].value, description: inputs[1].value });
      showClassForms();
    } catch (error) {
      $("class-error").textContent = error.message;
    }
  };
  return make("form", { onsubmit }, ...inputs, make("button", {}, place === null ? "Add" : "Save"));
}

function showClassForms() {
  $("class-error").textContent = "";
  $("class-forms").replaceChildren(classForm({}), ...status.classes.map(classForm));
  $("class-forms").querySelector("input").focus();
}

function openClasses() {
  $("classes-dialog").showModal();
  showClassForms();
}

// Keys and buttons

const SHORTCUTS = {
  s: skip,
  u: undo,
  f: () => openRows("find"),
  r: () => openRows("review"),
  c: openClasses,
  "/": () => $("filter").focus(),
};

addEventListener("keydown", (event) => {
  const { key, target } = event;
  const dialog = document.querySelector("dialog[open]");
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || dialog) return;
  let action = NUMBER_KEYS.includes(key) ? () => choose(NUMBER_KEYS.indexOf(key)) : SHORTCUTS[key.toLowerCase()];
  if (target === $("filter")) {
    const first = () => ($("filter").value.trim() ? $("classes").firstChild.click() : confirm());
    action = { Enter: first, Escape: () => showRow(current) }[key];
  } else if (key === "Enter" && !target.matches("button, a")) {
    action = confirm;
  }
  if (action) event.preventDefault();
  if (!event.repeat) action?.(); // a key that is held down must not label rows unseen
});

$("filter").oninput = showClasses;
$("word").oninput = listRows;
$("word").addEventListener("keydown", ({ key }) => key === "ArrowDown" && $("rows").firstChild?.focus());
$("confirm").onclick = confirm;
$("skip").onclick = skip;
$("undo").onclick = undo;
$("open-find").onclick = SHORTCUTS.f;
$("open-review").onclick = SHORTCUTS.r;
$("open-classes").onclick = openClasses;
$("train").onclick = () => act(() => ask("train"));
$("report").href = `/report?token=${encodeURIComponent(token)}`;

await act(async () => showRow(await ask("next")));
setInterval(() => ask("status").catch(() => {}), POLL_MS);
