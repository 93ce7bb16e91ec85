// Keyboard shortcuts.
function navigateWith(findTurn) {
  const turn = findTurn(contextCheckbox.checked ? turns : matchingTurns);
  if (turn) navigateToTurn(turn);
}

// These need the focus on a turn or on the page itself.
const TURN_SHORTCUTS = {
  ArrowDown: () => navigateWith((visibleTurns) => visibleTurns.find(({ index }) => index > selectedTurn.index)),
  ArrowUp: () => navigateWith((visibleTurns) => visibleTurns.findLast(({ index }) => index < selectedTurn.index)),
  Home: () => navigateWith((visibleTurns) => visibleTurns[0]),
  End: () => navigateWith((visibleTurns) => visibleTurns.at(-1)),
  Enter: () => publish("play", selectedTurn),
  " ": togglePlayback,
};
// These work anywhere outside a text field.
const GLOBAL_SHORTCUTS = {
  "/": () => searchInput.select(),
  n: () => navigateToMatch(1, true),
  N: () => navigateToMatch(-1, true),
  e: () => publish("correct", selectedTurn),
  E: () => publish("correct", selectedTurn),
  "+": () => zoomView(2),
  "=": () => zoomView(2),
  "-": () => zoomView(1 / 2),
};

addEventListener("keydown", (event) => {
  const { key, target } = event;
  const isTyping = target.matches("textarea, select, input:not([type=checkbox], [type=range])");
  if (!selectedTurn || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const action = GLOBAL_SHORTCUTS[key] ?? (target.matches(".turn, body") && TURN_SHORTCUTS[key]);
  if (!action) return;
  event.preventDefault();
  action();
});
