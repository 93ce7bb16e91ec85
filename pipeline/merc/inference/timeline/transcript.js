// The list of turns. Only the selected turn is a tab stop.
const transcript = findElement("#transcript");
let selectedTurn = null;

function setTabStop(turn, isTabStop) {
  for (const element of [turn.row, ...turn.row.querySelectorAll(".content button")]) {
    element.tabIndex = isTabStop ? 0 : -1;
  }
}

function drawTurn(turn) {
  setChildren(turn.content, drawTurnContent(turn));
  if (turn === selectedTurn) setTabStop(turn, true);
}

function selectTurn(turn) {
  if (selectedTurn) setTabStop(selectedTurn, false);
  selectedTurn?.row.removeAttribute("aria-current");
  selectedTurn = turn;
  setTabStop(turn, true);
  turn.row.setAttribute("aria-current", "true");
  publish("selected", turn);
}

function isTurnVisible({ row }) {
  const rowBox = row.getBoundingClientRect();
  const listBox = transcript.getBoundingClientRect();
  return rowBox.bottom > listBox.top && rowBox.top < listBox.bottom;
}

/** Select a turn on the user's behalf, which also moves the player and the timeline to it. */
function navigateToTurn(turn, takesFocus = true) {
  selectTurn(turn);
  turn.row.scrollIntoView({ block: isTurnVisible(turn) ? "nearest" : "center" });
  if (takesFocus) turn.row.focus({ preventScroll: true });
  publish("navigated", turn);
}

function drawDialogue([name, dialogueTurns]) {
  for (const turn of dialogueTurns) {
    turn.content = createElement("div.content");
    turn.row = createElement("article.turn", { tabindex: -1 }, turn.content);
    turn.content.onclick = ({ target }) => {
      if (!target.closest("button") && getSelection().isCollapsed) navigateToTurn(turn);
    };
    drawTurn(turn);
  }
  const start = dialogueTurns[0].start;
  const end = dialogueTurns.at(-1).end;
  const timeRange = start !== null && end > start ? `, ${formatTime(start)} to ${formatTime(end)}` : "";
  const details = createElement("span.minor", {}, ` ${formatCount(dialogueTurns.length, "turn")}${timeRange}`);
  const heading = !data.duration && createElement("h2", {}, /^\d+$/.test(name) && "Dialogue ", createElement("bdi", {}, name), details);
  return createElement("section", {}, heading, dialogueTurns.map((turn) => turn.row));
}

setChildren(transcript, [...Map.groupBy(turns, (turn) => turn.source.dialogue)].map(drawDialogue));
if (turns.length) selectTurn(turns[0]);
else setChildren(transcript, [createElement("p", {}, "No speech was detected.")]);
subscribe("edited", (changedTurns) => changedTurns.forEach(drawTurn));
