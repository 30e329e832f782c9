// Screens of many rows: labeling in bulk, groups, review, and the classes themselves.

const REFRESHERS = { "bulk-dialog": showScreenful, "groups-dialog": showGroups, "review-dialog": showReview, "classes-dialog": showClassForms };
const refreshDialog = () => REFRESHERS[openDialog()?.id]?.();
const option = (value, text = value) => make("option", { value }, text);
const classOptions = () => status.classes.map(({ name }) => option(name));
const button = (text, onclick, properties = {}) => make("button", { type: "button", onclick, ...properties }, text);

function open(id) {
  openDialog()?.close();
  $(id).querySelector(".error").textContent = "";
  $(id).showModal();
}

const openRow = (row) =>
  act(async () => {
    const shown = await askRow(row);
    openDialog().close();
    showRow(shown);
  });

// Lists the page of rows that `ask` finds, unless a later request has been made meanwhile.
const latestRequest = {};
async function list(name, action, values, item) {
  const request = (latestRequest[name] = {});
  const found = await ask(action, values).catch((error) => void ($(`${name}-dialog`).querySelector(".error").textContent = error.message));
  return found && request === latestRequest[name] && showList(name, found, item);
}

function showList(name, found, item) {
  const { total, start, step, rows } = found;
  $(`${name}-total`).textContent = counted(total, "row") + (total > rows.length ? `; ${start + 1} to ${start + rows.length}` : "");
  screens += 1;
  $(`${name}-rows`).replaceChildren(...rows.map(item));
  $(`${name}-dialog`).scrollTop = 0;
  Object.assign($(`${name}-before`), { disabled: !start, value: start - step });
  Object.assign($(`${name}-after`), { disabled: start + step >= total, value: start + step });
  return found;
}

// In bulk: the hits of a search, or a group, or what the vote takes for a class

let bulk = { group: null, start: 0 };
let screenful; // on show
let lastOffered = -1; // the place of the class that the vote's last screenful was of

function openBulk({ group = null, name = "", focus = "bulk-accept" }) {
  bulk = { group, start: 0 };
  $("word").value = "";
  $("bulk-class").value = name;
  $("bulk-rows").replaceChildren();
  open("bulk-dialog");
  $(focus).focus();
  return showScreenful();
}

function nextClass() {
  lastOffered = (lastOffered + 1) % Math.max(1, status.classes.length);
  return status.classes[lastOffered]?.name ?? "";
}

const bulkClass = () => status.classes.find(({ name }) => plain(name) === plain($("bulk-class").value))?.name;

const bulkItem = ({ row, text }, place) =>
  make(
    "div",
    { className: "item" },
    make("label", {}, make("input", { type: "checkbox", checked: true, value: row }), make("kbd", {}, NUMBER_KEYS[place] ?? "·"), make("bdi", {}, text)),
    button("Open", () => openRow(row)),
  );

// A row counts as seen once its last line has been above the buttons.
function markSeen() {
  const edge = $("bulk-accept").parentElement.getBoundingClientRect().top + 1;
  for (const text of $("bulk-rows").querySelectorAll("bdi")) {
    const { bottom } = text.getBoundingClientRect();
    if (bottom > $("bulk-dialog").getBoundingClientRect().top && bottom <= edge) text.closest(".item").classList.add("seen");
  }
}

async function showScreenful(found) {
  $("class-names").replaceChildren(...classOptions());
  const word = $("word").value.trim();
  $("bulk-title").textContent = word ? "Rows with those words" : bulk.group ? "Rows of the group" : "Rows that the model takes for this class";
  found = found ? showList("bulk", found, bulkItem) : await list("bulk", "screenful", { ...bulk, word, name: bulkClass() ?? "" }, bulkItem);
  screenful = found || screenful;
  markSeen();
  const mayComeLater = found && !found.total && !word && !bulk.group; // once the vote has met the latest labels
  if (mayComeLater) setTimeout(() => $("bulk-dialog").open && !$("bulk-rows").firstChild && showScreenful(), POLL_MS);
}

const acceptTicked = () =>
  actOnShown(async () => {
    markSeen();
    const boxes = () => [...$("bulk-rows").querySelectorAll("input")];
    const rows = (checked) => boxes().filter((box) => box.checked === checked && box.closest(".seen")).map((box) => Number(box.value));
    const name = bulkClass() ?? $("bulk-class").value.trim();
    if (!name) throw new Error("Name the class that the ticked rows have.");
    const before = { bulk: { ...bulk }, word: $("word").value, screenful, unticked: rows(false) };
    async function showAgain() {
      if (!$("bulk-dialog").open) open("bulk-dialog");
      [bulk, $("word").value, $("bulk-class").value, latestRequest.bulk] = [before.bulk, before.word, name, null];
      await showScreenful(before.screenful);
      for (const box of boxes()) box.checked = !before.unticked.includes(Number(box.value));
      $("bulk-accept").focus();
    }
    await change("label_many", { rows: rows(true), unticked: rows(false), classes: [name], new_class: true }, showAgain);
    if (!bulk.group && !$("word").value.trim()) [$("bulk-class").value, bulk.start] = [nextClass(), 0];
    await showScreenful();
    $("bulk-accept").focus();
  });

// Groups

const openGroups = () => ($("groups-dialog").open || open("groups-dialog"), showGroups());

async function showGroups() {
  const groups = await ask("groups");
  const rows = groups?.reduce((sum, { total }) => sum + total, 0);
  $("groups-total").textContent = groups ? `${counted(groups.length, "group")} of the ${counted(rows, "unlabeled row")} that have been read` : "Reading the table…";
  const titleOf = ({ words }) => words.join(", ") || "a group";
  const edit = (how, ...numbers) => actOnShown(() => change("change_groups", { change: how, numbers }, openGroups).then(showGroups));
  const item = (group) => {
    const { number, total, rows } = group;
    const others = groups.filter((other) => other !== group).map((other) => option(other.number, titleOf(other)));
    const partner = make("select", { ariaLabel: `The group to merge ${titleOf(group)} with` }, ...others);
    const actions = [
      button("Name", () => openBulk({ group: number, focus: "bulk-class" }), { className: "primary" }),
      button("Split", () => edit("split", number)),
      button("Set aside", () => edit("set_aside", number)),
      ...(others.length ? [button("Merge with", () => edit("merge", number, Number(partner.value))), partner] : []),
    ];
    const typical = make("ul", {}, ...rows.map(({ text }) => make("li", { dir: "auto" }, text)));
    return make("article", {}, make("h3", {}, `${titleOf(group)} (${total.toLocaleString()})`), typical, make("div", { className: "actions" }, ...actions));
  };
  screens += 1;
  $("groups").replaceChildren(...(groups ?? []).map(item));
  $("groups").querySelector("button")?.focus({ preventScroll: true });
}

// Review

let reviewStart = 0;

function openReview() {
  const before = $("review-class").selectedIndex;
  $("review-class").replaceChildren(option("", "Every class"), option("", "Skipped rows"), ...classOptions());
  $("review-class").selectedIndex = before > 0 && before < $("review-class").length ? before : 0;
  open("review-dialog");
  showReview();
}

// A corrected row stays where it is, so the list doesn't move under the hand.
function showReview() {
  const item = ({ row, text, classes, dispute }) => {
    const votes = dispute.length ? [make("small", { className: "dispute" }, disputeOf(dispute))] : [];
    const opener = button(make("bdi", {}, text), () => openRow(row), { className: "text" });
    opener.append(...votes);
    if (status.several || !classes) return make("div", { className: "item" }, make("strong", {}, classes ? namesOf(classes) : ""), opener);
    const undecided = dispute.length ? [make("option", { value: "", disabled: true }, "Decide…")] : [];
    const choice = make("select", { ariaLabel: "Its class" }, ...undecided, ...classOptions());
    let shown = (choice.value = dispute.length ? "" : classes[0]);
    choice.onchange = async () => {
      await act(async () => {
        const wanted = [choice.value];
        await change("label", { row, classes: wanted, was: classes });
        [classes, shown] = [wanted, wanted[0]];
        votes[0]?.remove();
      });
      choice.value = shown;
    };
    return make("div", { className: "item" }, choice, opener);
  };
  const which = { name: $("review-class").value, skipped: $("review-class").selectedIndex === 1 };
  return list("review", "review", { word: $("review-word").value, start: reviewStart, ...which }, item);
}

// Adding, renaming, merging and deleting classes

const drafts = new Map(); // what is typed and not yet saved, by class

function classForm({ name: old = null, description = "", rows }) {
  const [name, text] = drafts.get(old) ?? [old ?? "", description];
  const inputs = [
    make("input", { value: name, required: true, placeholder: "A new class", ariaLabel: old ? `Name of ${old}` : "A new class" }),
    make("input", { value: text, placeholder: "Description", ariaLabel: `Description of ${old ?? "the new class"}` }),
  ];
  const send = (action, values) =>
    actOnShown(async () => {
      await change(action, { old, ...values });
      drafts.delete(old);
      showClassForms();
      if (old !== null) $("classes-title").focus({ preventScroll: true }); // so that U undoes it
    });
  const onsubmit = (event) => {
    event.preventDefault();
    send("name_class", { name: inputs[0].value, description: inputs[1].value });
  };
  const oninput = () => drafts.set(old, inputs.map((input) => input.value));
  const form = make("form", { onsubmit, oninput }, ...inputs, make("button", {}, old === null ? "Add" : "Save"));
  if (old === null) return form;
  const others = classOptions().filter((other) => other.value !== old);
  const partner = make("select", { ariaLabel: `The class to merge ${old} into` }, ...others);
  if (others.length) form.append(button("Merge into", () => send("merge_class", { into: partner.value }), { ariaLabel: `Merge ${old}` }), partner);
  form.append(button(`Delete (${counted(rows, "label")})`, () => send("merge_class", { into: null }), { ariaLabel: `Delete ${old}` }));
  return form;
}

function showClassForms() {
  screens += 1;
  $("class-forms").replaceChildren(classForm({}), ...status.classes.map(classForm));
  $("class-forms").querySelector("input").focus({ preventScroll: true });
}
