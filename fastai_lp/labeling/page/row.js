// The row on show, and its classes.

const NUMBER_KEYS = [..."1234567890"];

let current = null;
let chosen = new Set(); // its classes
let cursor = 0; // among the hits of the search for a class

function showRow(row) {
  screens += 1;
  current = row;
  chosen = new Set(row?.classes ?? (status.several ? row?.guess : null) ?? []);
  $("text").textContent = row?.text ?? "Every row has a label, or was skipped. Review has the skipped ones.";
  $("text").scrollTop = 0;
  $("passage").hidden = !row?.passage;
  $("passage").lastChild.textContent = row?.passage ?? "";
  $("card").dataset.row = row?.row ?? "";
  $("why").textContent = reasonFor(row);
  const cells = (row?.columns ?? []).flatMap(([name, cell]) => [make("dt", {}, name), make("dd", { dir: "auto" }, cell)]);
  $("columns").replaceChildren(...cells);
  leaveSearch();
  if (!openDialog()) $("card").scrollIntoView({ block: "nearest" });
}

function leaveSearch() {
  $("filter").value = "";
  showClasses();
  if (!openDialog()) $("card").focus({ preventScroll: true });
}

const disputeOf = (votes) => votes.map(([labeler, classes]) => `${labeler}: ${namesOf(classes)}`).join("; ");

function reasonFor(row) {
  if (!row) return "";
  if (!status.classes.length) return "There is no class yet. Type one, or start from the groups of like texts ( G ).";
  if (row.is_again) return "A colleague has labeled this too. To measure agreement, no label or guess is shown.";
  if (row.dispute.length) return `${disputeOf(row.dispute)}. Your choice settles it.`;
  if (row.classes) return `Labeled ${namesOf(row.classes)}. Choose again to correct it.`;
  return row.at_random ? "Drawn at random to measure accuracy, so no guess is shown" : "Picked to teach the model";
}

function matchingClasses() {
  const wanted = plain($("filter").value);
  const all = status.classes.map((each, place) => ({ ...each, place }));
  const rank = ({ name }) => (plain(name) === wanted ? 0 : plain(name).startsWith(wanted) ? 1 : 2);
  const found = all.filter(({ name, description }) => wanted.split(" ").every((word) => plain(`${name} ${description}`).includes(word)));
  return wanted ? found.sort((a, b) => rank(a) - rank(b)) : all;
}

const thenFocusCard = (action) => (event) => {
  action();
  if (event.detail) $("card").focus({ preventScroll: true }); // so that Enter saves, and doesn't press it again
};

function showClasses() {
  const typed = $("filter").value.trim();
  const focused = document.activeElement.dataset?.name;
  chosen = new Set([...chosen].filter((name) => status.classes.some((each) => each.name === name)));
  const buttons = matchingClasses().map(({ name, description, place }) => {
    const isGuess = current?.guess?.includes(name);
    const key = place < NUMBER_KEYS.length ? [make("kbd", {}, NUMBER_KEYS[place]), " "] : [];
    const properties = { title: description, className: isGuess ? "guess" : "", ariaPressed: String(chosen.has(name)) };
    const button = make("button", { ...properties, onclick: thenFocusCard(() => choose(name)) }, ...key, make("bdi", {}, name));
    if (isGuess) button.append(" ", make("small", {}, "guess"));
    button.dataset.name = name;
    return button;
  });
  if (typed && !status.classes.some(({ name }) => plain(name) === plain(typed))) {
    buttons.push(make("button", { onclick: thenFocusCard(() => addAndChoose(typed)) }, `Add the class “${typed}”`));
  }
  $("classes").replaceChildren(...buttons);
  cursor = typed ? Math.max(0, Math.min(cursor, buttons.length - 1)) : 0;
  if (typed) buttons[cursor]?.classList.add("cursor");
  $("classes").querySelector(".cursor")?.scrollIntoView({ block: "nearest" });
  buttons.find((button) => focused && button.dataset.name === focused)?.focus();

  const offer = status.several ? [...chosen] : current?.guess;
  $("confirm").hidden = !(current && offer);
  if (offer) $("confirm").firstChild.textContent = `${status.several ? "Save" : "Accept"}: ${namesOf(offer)}`;
  $("skip").disabled = !current;
}

function moveCursor(by) {
  cursor += by;
  showClasses();
}

function choose(name) {
  if (!current || name === undefined) return;
  if (!status.several) return save([name]);
  if (!chosen.delete(name)) chosen.add(name);
  if ($("filter").value) leaveSearch();
  else showClasses();
}

async function addAndChoose(name) {
  if (current && !status.several) return save([name], { new_class: true });
  await act(() => change("name_class", { old: null, name }));
  if (status.classes.some((each) => each.name === name)) choose(name);
}

function confirm() {
  if (current && !$("confirm").hidden) save(status.several ? [...chosen] : current.guess);
}

const save = (classes, options = {}) =>
  actOnShown(async () => {
    await change("label", { row: current.row, classes, was: current.classes, ...options });
    showRow(await askNext());
  });

const skip = () =>
  actOnShown(async () => {
    if (!current) return;
    if (!current.classes) await change("skip", { row: current.row });
    showRow(await askNext());
  });
