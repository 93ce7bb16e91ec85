// Lists the utterances of one confusion matrix cell, each with its dialogue context.
const PAGE_SIZE = 20;
const CONTEXT_TURNS_BEFORE = 2;
const CONTEXT_TURNS_AFTER = 1;
const TOP_LABEL_COUNT = 3;

const indicesByDialogue = Map.groupBy(data.utterances.keys(), (index) => data.utterances[index].dialogue);

/** Return [label, percentage] pairs in descending order of probability. */
function rankLabels({ thousandths }) {
  const pairs = thousandths.map((value, labelIndex) => [data.labels[labelIndex], value / 10]);
  return pairs.sort((a, b) => b[1] - a[1]);
}

/** Format the top labels and the true label of a target turn, or only the top label of a context turn. */
function formatProbabilities(scoredRow, trueLabel, isTarget) {
  const ranking = rankLabels(scoredRow);
  const pairs = isTarget
    ? ranking.filter(([label], rank) => rank < TOP_LABEL_COUNT || label === trueLabel)
    : ranking.slice(0, 1);
  return pairs.map(([label, percentage]) => `${label} ${Math.round(percentage)}%`).join(", ");
}

/** Return one turn's paragraph. `scoredRow` is undefined if the selected split does not score the turn. */
function renderTurn(utteranceIndex, scoredRow, isTarget) {
  const { speaker, text, label } = data.utterances[utteranceIndex];
  let annotation = label ? `Label: ${label}.` : "No label.";
  if (scoredRow) annotation += ` Model: ${formatProbabilities(scoredRow, label, isTarget)}.`;
  return createElement(
    isTarget ? "p.target" : "p",
    {},
    createElement("bdi", {}, speaker ?? "Unknown speaker"),
    ": ",
    createElement("bdi.text", {}, text ?? "…"),
    isTarget ? createElement("br") : " ",
    createElement("span.minor", {}, annotation),
  );
}

/** Return the list item of one utterance, with its context and a button that expands the dialogue. */
function renderEntry({ utteranceIndex, fold, predictions, seedCount }, rowsByUtterance) {
  const { id, dialogue } = data.utterances[utteranceIndex];
  const dialogueIndices = indicesByDialogue.get(dialogue);
  const turnIndex = dialogueIndices.indexOf(utteranceIndex);
  const contextStart = Math.max(0, turnIndex - CONTEXT_TURNS_BEFORE);
  const contextIndices = dialogueIndices.slice(contextStart, turnIndex + CONTEXT_TURNS_AFTER + 1);

  const turnContainer = createElement("div");
  const findRow = (index) => {
    const rows = rowsByUtterance.get(index) ?? [];
    return rows.find((row) => row.fold === fold) ?? rows[0];
  };
  const renderTurns = (indices) => {
    setChildren(turnContainer, indices.map((index) => renderTurn(index, findRow(index), index === utteranceIndex)));
  };
  renderTurns(contextIndices);

  const expandButton = createElement("button", { "aria-expanded": false }, "Whole dialogue");
  expandButton.onclick = () => {
    const isExpanding = expandButton.ariaExpanded === "false";
    expandButton.ariaExpanded = isExpanding;
    renderTurns(isExpanding ? dialogueIndices : contextIndices);
  };
  const canExpand = contextIndices.length < dialogueIndices.length;

  let heading = `${dialogue}, turn ${turnIndex + 1}`;
  if (id) heading += ` (${id})`;
  if (fold) heading += `, fold ${fold}`;
  if (predictions.length > 1) heading += `, in ${seedCount} of ${predictions.length} seeds`;
  return createElement("li", {}, createElement("span.minor", {}, heading), canExpand && expandButton, turnContainer);
}

/** List a cell's rows, in descending order of seed count and then of probability. */
function listUtterances(trueIndex, predictedIndex, scoredRows) {
  const rowsByUtterance = Map.groupBy(scoredRows, (row) => row.utteranceIndex);
  const cellRows = scoredRows
    .filter((row) => data.utterances[row.utteranceIndex].label === data.labels[trueIndex])
    .map((row) => ({ ...row, seedCount: row.predictions.filter((index) => index === predictedIndex).length }))
    .filter((row) => row.seedCount > 0)
    .sort((a, b) => b.seedCount - a.seedCount || b.thousandths[predictedIndex] - a.thousandths[predictedIndex]);

  const list = findElement("#utterances");
  const showMoreButton = findElement("#show-more");
  const appendPage = () => {
    const start = list.children.length;
    list.append(...cellRows.slice(start, start + PAGE_SIZE).map((row) => renderEntry(row, rowsByUtterance)));
    showMoreButton.hidden = list.children.length === cellRows.length;
  };
  showMoreButton.onclick = () => {
    const firstNewIndex = list.children.length;
    appendPage();
    list.children[firstNewIndex].scrollIntoView({ block: "nearest" });
  };

  const cellName = `True ${data.labels[trueIndex]}, predicted ${data.labels[predictedIndex]}`;
  findElement("#cell h3").textContent = `${cellName}: ${formatCount(cellRows.length, "utterance")}`;
  list.replaceChildren();
  appendPage();
  list.scrollTop = 0;
}
