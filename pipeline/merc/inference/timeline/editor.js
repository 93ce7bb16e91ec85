// The form that corrects one turn. Each keystroke is stored, so a reload loses nothing.
const editor = findElement("#editor");
let editedTurn = null;

function fillEditor(turn) {
  const unsetOption = new Option(`Not set (model: ${turn.prediction ?? "none"})`, "");
  setChildren(editor.elements.label, [unsetOption, ...[...emotionStyles.keys()].map((label) => new Option(label, label))]);
  for (const field of EDITABLE_FIELDS) editor.elements[field].value = turn[field] ?? "";
}

function closeEditor() {
  const turn = editedTurn;
  if (!turn) return;
  const hadFocus = editor.contains(document.activeElement);
  editedTurn = null;
  editor.hidden = true;
  turn.row.classList.remove("editing");
  publish("edited", [turn]);
  if (!hadFocus) return;
  // The filters may now hide the turn, and then the focus goes to a neighbor.
  let nextTurn = turn;
  if (!turn.row.checkVisibility()) nextTurn = matchingTurns.find(({ index }) => index > turn.index) ?? matchingTurns.at(-1);
  if (nextTurn) selectTurn(nextTurn);
  (nextTurn?.row ?? searchInput).focus();
}

subscribe("correct", (turn) => {
  closeEditor();
  navigateToTurn(turn, false);
  editedTurn = turn;
  const names = listUnique(turns.map(({ speaker }) => speaker)).filter(Boolean);
  setChildren(findElement("#known-speakers"), names.map((name) => new Option(name)));
  fillEditor(turn);
  editor.hidden = false;
  turn.row.classList.add("editing");
  turn.row.append(editor);
  editor.elements.text.focus({ preventScroll: true });
  turn.row.scrollIntoView({ block: "nearest" });
});
subscribe("selected", (turn) => {
  if (turn !== editedTurn) closeEditor();
});
subscribe("searching", closeEditor);

editor.oninput = ({ target: { name, value } }) => {
  const isUnchanged = value === editedTurn.original[name];
  setField(editedTurn, name, isUnchanged ? value : value.trim() || null);
  drawTurn(editedTurn);
  publish("typed");
};
editor.onreset = (event) => {
  event.preventDefault();
  for (const field of listEditedFields(editedTurn)) setField(editedTurn, field, editedTurn.original[field]);
  closeEditor();
};
editor.onsubmit = (event) => {
  event.preventDefault();
  closeEditor();
};
editor.onkeydown = (event) => {
  const isDone = event.key === "Escape" || (event.key === "Enter" && event.target.matches("textarea, select"));
  if (!isDone || event.isComposing) return;
  event.preventDefault();
  event.stopPropagation();
  closeEditor();
};
