// Review of the suspects in audit.html. `changes[i]` is the label and suggestion of `cards[i]`, as label file lines.
const { file, changes, storageKey } = JSON.parse(document.getElementById("audit-state").textContent);
const cards = [...document.querySelectorAll("#suspects .card")];
const filters = ["kind", "class", "action"].map(name => document.getElementById(`suspect-${name}`));
const getClassId = line => line?.split(" ", 1)[0];
let selectedIndex = 0;

// A browser may deny storage to a local file. The review then lasts until the page is closed.
function loadReviews() {
  try {
    return JSON.parse(localStorage.getItem(storageKey));
  } catch {
    return null;
  }
}

function saveReviews() {
  try {
    localStorage.setItem(storageKey, JSON.stringify(reviews));
  } catch {
    window.onbeforeunload = event => event.preventDefault();
  }
}

const reviews = loadReviews() ?? changes.map(({ suggestion }) => ({ action: "none", suggestion }));

function renderCard(index) {
  const card = cards[index], { action, suggestion } = reviews[index];
  card.dataset.action = action;
  for (const button of card.querySelectorAll("button")) button.ariaPressed = button.value === action;
  const select = card.querySelector("select"), classId = getClassId(suggestion);
  if (select && select.value !== classId) select.replaceChildren(new Option(file.names[classId], classId));
}

function renderProgress() {
  const countAction = action => reviews.filter(review => review.action === action).length;
  const shownCount = cards.filter(card => !card.hidden).length;
  document.getElementById("progress").textContent =
    `${shownCount} of ${cards.length} shown, ${countAction("accept")} accepted, ${countAction("dismiss")} dismissed`;
}

function selectCard(index) {
  cards[selectedIndex].classList.remove("selected");
  cards[index].classList.add("selected");
  selectedIndex = index;
}

// Select the nearest shown card in `direction`, which is 1 or -1. At either end, the selection stays.
function moveSelection(direction) {
  let index = selectedIndex + direction;
  while (cards[index]?.hidden) index += direction;
  const card = cards[index] ?? cards[selectedIndex];
  card.focus({ preventScroll: true });
  card.scrollIntoView({ block: "nearest" });
}

function applyFilters() {
  const [kind, classId, action] = filters.map(filter => filter.value);
  cards.forEach((card, index) => {
    const classIds = [changes[index].label, reviews[index].suggestion].map(getClassId);
    card.hidden = Boolean(
      (kind && changes[index].kind !== kind)
      || (classId && !classIds.includes(classId))
      || (action && reviews[index].action !== action));
  });
  selectCard(Math.max(cards.findIndex(card => !card.hidden), 0));
  renderProgress();
}

function updateReview(index, values) {
  Object.assign(reviews[index], values);
  saveReviews();
  renderCard(index);
  renderProgress();
}

function decideSelected(action) {
  if (cards[selectedIndex].hidden) return;
  updateReview(selectedIndex, { action });
  if (action !== "none") moveSelection(1);
}

function downloadDecisions() {
  const decisions = [...file.decisions, ...changes.map((change, index) => ({ ...change, ...reviews[index] }))]
    .filter(decision => decision.action !== "none");
  const blob = new Blob([JSON.stringify({ ...file, decisions }, null, 1)], { type: "application/json" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: "decisions.json" }).click();
}

// The class options are created on first use: a thousand cards of a thousand classes each would slow the page.
function connectClassSelect(select, index) {
  select.onfocus = select.onpointerdown = () => {
    if (select.length === file.names.length) return;
    const { value } = select;
    select.replaceChildren(...file.names.map((name, classId) => new Option(name, classId)));
    select.value = value;
  };
  select.onchange = () => {
    updateReview(index, { suggestion: reviews[index].suggestion.replace(/^\d+/, select.value) });
    cards[index].focus({ preventScroll: true });
  };
}

const KEY_HANDLERS = {
  a: () => decideSelected("accept"),
  d: () => decideSelected("dismiss"),
  u: () => decideSelected("none"),
  j: () => moveSelection(1),
  k: () => moveSelection(-1),
  arrowright: () => moveSelection(1),
  arrowleft: () => moveSelection(-1),
  h: () => document.body.classList.toggle("hide-outlines"),
};

document.addEventListener("keydown", event => {
  const handler = KEY_HANDLERS[event.key.toLowerCase()];
  const isInSelect = event.target.matches("select") && !filters.includes(event.target);
  if (!handler || isInSelect || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  handler();
});

cards.forEach((card, index) => {
  card.addEventListener("focusin", () => selectCard(index));
  for (const button of card.querySelectorAll("button")) {
    button.onclick = () => updateReview(index, { action: reviews[index].action === button.value ? "none" : button.value });
  }
  for (const select of card.querySelectorAll("select")) connectClassSelect(select, index);
  renderCard(index);
});
for (const filter of filters) filter.onchange = applyFilters;
document.getElementById("download").onclick = downloadDecisions;
applyFilters();
