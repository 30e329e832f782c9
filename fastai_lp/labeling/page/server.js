// Talking to the server. Users' text only ever goes into text nodes and attribute values, never into markup.

const token = new URLSearchParams(location.search).get("token");
const tab = String(Math.random());
const $ = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(100 * share)}%`;
const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
const namesOf = (classes) => classes.join(", ") || "none";
const plain = (text) => text.toLowerCase().replace(/[\s_\-./]+/g, " ").trim();
const openDialog = () => document.querySelector("dialog[open]");

let status = { classes: [], outside_edits: 0 }; // the server's latest
let pending = Promise.resolve(); // the actions so far, which run in turn
let screens = 0; // how often other rows have come on show
const undoable = []; // this tab's steps: each one's number, and what brings its screen back

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Addresses are relative, so the page works under a proxy's path.
async function ask(action, values = {}) {
  const request = { method: "POST", headers: { "X-Token": token }, body: JSON.stringify(values) };
  const response = await fetch(`api/${action}`, request).catch(() => null);
  const answer = await response?.json().catch(() => null);
  if (!answer) throw new Error("The server has stopped, so that was not saved. Start it again, and open the address that it prints.");
  if (answer.error) throw Object.assign(new Error(answer.error), { isRefusal: response.status === 409 });
  adopt(answer.status);
  return answer.result;
}

// The server keeps track of the row that each tab shows.
const askNext = () => ask("next", { tab });
const askRow = (row) => ask("show", { tab, row });

async function change(action, values, showAgain) {
  undoable.push({ step: await ask(action, values), showAgain });
}

const act = (work) => (pending = pending.then(() => attempt(work)));

// For an action on the rows on show. If others have taken their place before its turn, it would label those unseen.
function actOnShown(work) {
  const seen = screens;
  return act(() => seen === screens && work());
}

// Work that returns false did nothing, so the last error stays on show.
async function attempt(work) {
  const line = openDialog()?.querySelector(".error") ?? $("error");
  try {
    if ((await work()) !== false) line.textContent = "";
  } catch (error) {
    line.textContent = error.message;
    if (current && error.isRefusal && !openDialog()) await askRow(current.row).then(showRow, () => {}); // another tab may have changed it
  } finally {
    for (const button of document.querySelectorAll(".undo")) button.disabled = !undoable.length;
  }
}

// A step is forgotten only once the server has answered, so a second try undoes the same one.
const undo = () =>
  act(async () => {
    if (!undoable.length) return;
    const { step, showAgain } = undoable.at(-1);
    const row = await ask("undo", { step }).catch((error) => {
      if (error.isRefusal) undoable.pop();
      throw error;
    });
    undoable.pop();
    if (showAgain) await showAgain();
    else if (openDialog()) await refreshDialog();
    else showRow(await (row === null && !current ? askNext() : askRow(row ?? current.row)));
  });

function adopt(latest) {
  const names = ({ classes }) => JSON.stringify(classes.map(({ name, description }) => [name, description]));
  const hasOtherClasses = names(latest) !== names(status);
  const hasOtherGroups = latest.grouped !== status.grouped;
  status = latest;
  if (hasOtherGroups && $("groups-dialog").open) act(showGroups);
  if (hasOtherClasses) showClasses();
  showStatus();
}
