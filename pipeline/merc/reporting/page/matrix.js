// Renders the interactive confusion matrix. Selecting a cell lists its utterances.
const MAX_NAMED_COLUMN_COUNT = 12;
const MAX_COLUMN_NAME_LENGTH = 12;
// [row offset, column offset]
const ARROW_KEY_OFFSETS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

const modelSelect = findElement("#model");
const splitSelect = findElement("#split");
const matrixTable = findElement("#matrix");
const hasNumberedColumns =
  data.labels.length > MAX_NAMED_COLUMN_COUNT || data.labels.some((label) => label.length > MAX_COLUMN_NAME_LENGTH);
let cellButtons = []; // indexed as [trueIndex][predictedIndex]
let selectedCell = null; // [trueIndex, predictedIndex]

/** Return the selected split's rows, with the selected model's predictions. With folds, an utterance can have several. */
function getScoredRows() {
  const { utteranceIndices, folds, models } = data.splits[splitSelect.value];
  const { predictions, thousandths } = models[modelSelect.selectedIndex];
  return utteranceIndices.map((utteranceIndex, rowIndex) => ({
    utteranceIndex,
    fold: folds?.[rowIndex],
    predictions: predictions[rowIndex],
    thousandths: thousandths[rowIndex],
  }));
}

/** Return the confusion matrix of the labelled rows, pooled over seeds. */
function computeConfusion(scoredRows) {
  const counts = data.labels.map(() => data.labels.map(() => 0));
  for (const { utteranceIndex, predictions } of scoredRows) {
    const trueIndex = data.labels.indexOf(data.utterances[utteranceIndex].label);
    if (trueIndex === -1) continue;
    for (const predictedIndex of predictions) counts[trueIndex][predictedIndex] += 1;
  }
  return counts;
}

function formatCellText(fraction) {
  if (fraction === 0) return "·";
  if (fraction < 0.005) return "<1";
  return Math.round(100 * fraction);
}

/** Return the button of one cell. `rowCounts` has the counts of all cells with its true label. */
function createCellButton(trueIndex, predictedIndex, rowCounts, scoredRows) {
  const support = computeSum(rowCounts);
  const fraction = rowCounts[predictedIndex] / (support || 1);
  const percentage = support ? formatPercentage(fraction) : "n/a";
  const description = `True ${data.labels[trueIndex]}, predicted ${data.labels[predictedIndex]}: ${percentage}`;
  const isFirstCell = trueIndex === 0 && predictedIndex === 0;
  const attributes = { tabindex: isFirstCell ? 0 : -1, title: description, "aria-label": description };
  const selector = trueIndex === predictedIndex ? "button.diagonal" : "button";
  const button = createElement(selector, attributes, formatCellText(fraction));
  button.style.setProperty("--intensity", formatPercentage(fraction));
  // Roving tabindex: the matrix is one tab stop, and the arrow keys move within it.
  button.onfocus = () => {
    for (const otherButton of cellButtons.flat()) otherButton.tabIndex = -1;
    button.tabIndex = 0;
  };
  button.onkeydown = (event) => {
    if (!ARROW_KEY_OFFSETS[event.key]) return;
    event.preventDefault();
    const [rowOffset, columnOffset] = ARROW_KEY_OFFSETS[event.key];
    cellButtons[trueIndex + rowOffset]?.[predictedIndex + columnOffset]?.focus();
  };
  button.onclick = () => {
    selectCell(trueIndex, predictedIndex, scoredRows);
    findElement("#cell").scrollIntoView({ block: "nearest" });
  };
  return button;
}

function selectCell(trueIndex, predictedIndex, scoredRows) {
  findElement("[aria-pressed]", matrixTable)?.removeAttribute("aria-pressed");
  selectedCell = [trueIndex, predictedIndex];
  cellButtons[trueIndex][predictedIndex].ariaPressed = true;
  listUtterances(trueIndex, predictedIndex, scoredRows);
}

function renderMatrix() {
  const scoredRows = getScoredRows();
  cellButtons = computeConfusion(scoredRows).map((rowCounts, trueIndex) =>
    rowCounts.map((_, predictedIndex) => createCellButton(trueIndex, predictedIndex, rowCounts, scoredRows)),
  );
  const columnHeaders = data.labels.map((label, index) =>
    createElement("th", { scope: "col", title: label }, hasNumberedColumns ? index + 1 : label),
  );
  const rows = data.labels.map((label, index) => {
    const columnNumber = hasNumberedColumns && createElement("b", {}, ` [${index + 1}]`);
    const rowHeader = createElement("th", { scope: "row" }, createElement("bdi", {}, label), columnNumber);
    const cells = cellButtons[index].map((button) => createElement("td", {}, button));
    return createElement("tr", {}, rowHeader, cells);
  });
  const cornerCell = createElement("td.minor", {}, "true ↓ predicted →");
  setChildren(matrixTable, [createElement("thead", {}, createElement("tr", {}, cornerCell, columnHeaders)), createElement("tbody", {}, rows)]);
  if (selectedCell) selectCell(...selectedCell, scoredRows);
}

/** Store the selection in the history entry, so that it survives a reload or Back from another page. */
function saveSelection() {
  history.replaceState({ model: modelSelect.value, split: splitSelect.value }, "");
}

function restoreSelection() {
  const { model, split } = history.state ?? {};
  if (data.models.includes(model)) modelSelect.value = model;
  if (split in data.splits) splitSelect.value = split;
}

function handleSelectionChange() {
  saveSelection();
  renderMatrix();
}

setChildren(modelSelect, data.models.map((name) => new Option(name)));
modelSelect.value = data.bestModel;
setChildren(splitSelect, Object.keys(data.splits).reverse().map((name) => new Option(name)));
restoreSelection();
modelSelect.onchange = handleSelectionChange;
splitSelect.onchange = handleSelectionChange;
addEventListener("hashchange", saveSelection);
findElement("#cell h3").textContent = "Select a cell to see its utterances.";
renderMatrix();
