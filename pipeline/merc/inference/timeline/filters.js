// Filters and searches the turns, and steps through the matches.
const searchInput = findElement("#search");
const filterSelects = Object.fromEntries(["speaker", "emotion", "kind"].map((name) => [name, findElement(`#${name}-filter`)]));
const contextCheckbox = findElement("#context input");
const KIND_PREDICATES = { unsure: isEmotionUncertain, corrected: (turn) => turn.label || listEditedFields(turn).length };
let matchingTurns = turns;
let hasNavigated = false; // until then, the next match is the first

/** Remove case, accents and curly quotes. The length stays, so offsets apply to the original text. */
const normalizeForSearch = (text) =>
  text
    .replace(/[\u00c0-\u04ff\u1e00-\u1fff]/g, (letter) => letter.normalize("NFD")[0])
    .toLowerCase()
    .replace(/[‘’]/g, "'")
    .replace(/\s/g, " ");

function setOptions(select, unfilteredText, names) {
  const { value } = select;
  const options = listUnique([...names, value]).filter(Boolean).map((name) => new Option(name, name));
  setChildren(select, [new Option(unfilteredText, ""), ...options]);
  select.value = value;
}

function updateFilterOptions() {
  setOptions(filterSelects.speaker, "All speakers", listUnique(turns.map(getSpeaker)).sort(new Intl.Collator().compare));
  setOptions(filterSelects.emotion, "All emotions", emotionStyles.keys());
}

function highlightQuery(turn, query) {
  const element = findElement(".text", turn.row);
  if (!query && !element.firstElementChild) return;
  const text = (turn.text ?? "").normalize();
  const gaps = query ? normalizeForSearch(text).split(query) : [text];
  const nodes = [];
  let offset = 0;
  gaps.forEach((gap, gapIndex) => {
    if (gapIndex > 0) {
      nodes.push(createElement("mark", {}, text.slice(offset, offset + query.length)));
      offset += query.length;
    }
    nodes.push(text.slice(offset, offset + gap.length));
    offset += gap.length;
  });
  setChildren(element, nodes);
}

function applyFilters() {
  const query = normalizeForSearch(searchInput.value.trim().normalize());
  const { speaker, emotion, kind } = filterSelects;
  for (const turn of turns) {
    turn.isMatch =
      (!speaker.value || getSpeaker(turn) === speaker.value) &&
      (!emotion.value || getEmotion(turn) === emotion.value) &&
      (!kind.value || Boolean(KIND_PREDICATES[kind.value](turn))) &&
      (!query || normalizeForSearch((turn.text ?? "").normalize()).includes(query));
    highlightQuery(turn, turn.isMatch ? query : "");
    turn.row.classList.toggle("other", !turn.isMatch);
  }
  matchingTurns = turns.filter((turn) => turn.isMatch);
  transcript.classList.toggle("only-matches", !contextCheckbox.checked);
  findElement("#context").hidden = matchingTurns.length === turns.length;
  findElement("#previous").disabled = !matchingTurns.length;
  findElement("#next").disabled = !matchingTurns.length;
  publish("filtered");
  showMatchCount();
}

function showMatchCount() {
  const matchNumber = hasNavigated ? matchingTurns.indexOf(selectedTurn) + 1 : 0;
  const matchCount = matchingTurns.length.toLocaleString("en");
  let text = formatCount(turns.length, "turn");
  if (matchingTurns.length < turns.length) {
    text = matchNumber ? `Match ${matchNumber} of ${matchCount}` : `${matchCount} of ${text} match`;
  }
  findElement("#matches").value = text;
}

/** Go to the next match if `direction` is 1, or to the previous one if it is -1. */
function navigateToMatch(direction, takesFocus) {
  const orderedTurns = direction > 0 ? matchingTurns : matchingTurns.toReversed();
  const nextTurn = orderedTurns.find((turn) => !hasNavigated || direction * (turn.index - selectedTurn.index) > 0);
  if (orderedTurns.length) navigateToTurn(nextTurn ?? orderedTurns[0], takesFocus);
}

findElement("search").oninput = () => {
  hasNavigated = false;
  publish("searching");
  applyFilters();
  if (matchingTurns.length && !selectedTurn.isMatch) selectTurn(matchingTurns[0]);
  selectedTurn?.row.scrollIntoView({ block: "center" });
};
contextCheckbox.onchange = () => {
  applyFilters();
  selectedTurn.row.scrollIntoView({ block: "center" });
};
searchInput.onkeydown = (event) => {
  if (event.key === "Enter" && !event.isComposing) navigateToMatch(event.shiftKey ? -1 : 1, false);
};
findElement("#next").onclick = () => navigateToMatch(1, false);
findElement("#previous").onclick = () => navigateToMatch(-1, false);
subscribe("navigated", () => {
  hasNavigated = true;
  showMatchCount();
});
subscribe("edited", () => {
  updateFilterOptions();
  applyFilters();
});
updateFilterOptions();
applyFilters();
