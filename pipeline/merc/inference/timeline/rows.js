// Draws one turn of the transcript.
const MODALITY_NAMES = { text: "words", audio: "voice", face: "face" };
const LOUDNESS_FORMAT = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });

function drawFace({ thumbnail, face_confidence: confidence }) {
  if (!thumbnail) return createElement("span.face");
  const isConfident = confidence >= MIN_FACE_CONFIDENCE;
  const alt = `${isConfident ? "The speaker's" : "Perhaps the speaker's"} face, ${formatPercentage(confidence)} sure`;
  const image = createElement("img", { src: thumbnail, alt, title: alt, width: 48, height: 48 });
  return createElement(isConfident ? "span.face" : "span.face.unsure", {}, image, !isConfident && createElement("b", {}, "?"));
}

function drawText(turn) {
  const drawEditMark = (field) => listEditedFields(turn).includes(field) && createElement("span.edited", {}, " ✎ corrected");
  return createElement(
    "div.said",
    {},
    createElement("div.speaker", {}, createElement(turn.speaker ? "bdi" : "span.minor", {}, getSpeaker(turn)), drawEditMark("speaker")),
    createElement("div.text", { dir: "auto", lang: turn.language }, turn.text),
    drawEditMark("text"),
    !turn.text && data.duration && createElement("div.minor.unheard", {}, "Speech without words"),
  );
}

/** Lists the turn's probabilities from index `start` to `end`, as a button that expands to all after `start`. */
function drawProbabilities(turn, start, end, prefix = "") {
  const formatList = (stop) => prefix + formatDistribution(turn.probabilities.slice(start, stop));
  const hiddenCount = turn.probabilities.length - end;
  if (hiddenCount <= 0) return createElement("div.probabilities.minor", {}, formatList(end));
  const button = createElement("button.probabilities.minor", { tabindex: -1 });
  const updateButton = () => {
    button.ariaExpanded = Boolean(turn.isExpanded);
    const action = createElement("span.action", {}, turn.isExpanded ? "less" : `${hiddenCount} more`);
    return setChildren(button, [formatList(turn.isExpanded ? Infinity : end), " ", action]);
  };
  button.onclick = (event) => {
    event.stopPropagation(); // the row cannot tell that a replaced target was inside a button
    turn.isExpanded = !turn.isExpanded; // on the turn, since an edit redraws the row
    updateButton();
  };
  return updateButton();
}

function drawEmotion(turn) {
  const { label, prediction, probabilities, language, source } = turn;
  const drawDetail = (text) => createElement("div.minor", {}, text);
  const noPrediction = `no emotion given${language && language !== "en" ? ` (language: ${language})` : ""}`;
  if (label) {
    const mark = createElement("span.edited", {}, label === prediction ? " ✎ confirmed" : " ✎ corrected");
    const model = prediction ? drawProbabilities(turn, 0, 1, "model: ") : drawDetail(`model: ${noPrediction}`);
    return createElement("div.emotion.corrected", {}, drawSwatch(label), createElement("b", {}, label), mark, model);
  }
  const sourceLabel = source.label ? drawDetail(`labelled: ${source.label}`) : null;
  if (!prediction) return createElement("div.emotion", {}, drawDetail(noPrediction), sourceLabel);
  return createElement(
    isEmotionUncertain(turn) ? "div.emotion.unsure" : "div.emotion",
    {},
    createElement("span.prediction", {}, drawSwatch(prediction), isEmotionUncertain(turn) && "perhaps ", createElement("b", {}, prediction), ` ${formatPercentage(probabilities[0][1])}`),
    [drawStackedBar(probabilities), drawProbabilities(turn, 1, 3), sourceLabel],
  );
}

function drawMeasurements(turn) {
  const getStatus = (modality) => turn[`${modality}_status`];
  const badges = data.modalities.map((modality) => {
    const name = MODALITY_NAMES[modality];
    if (getStatus(modality) !== "ok") return createElement("span.modality.missing", {}, `no ${name}`);
    return turn.modalities.includes(modality) && createElement("span.modality.used", {}, `✓ ${name}`);
  });
  const details = [
    turn.expression && `face ${isExpressionUncertain(turn) ? "may show" : "shows"} ${turn.expression}`,
    turn.pitch_hz && `pitch ${Math.round(turn.pitch_hz)} Hz`,
    turn.loudness && `loudness ${LOUDNESS_FORMAT.format(turn.loudness)}`,
    ...listUnique(data.modalities.map((modality) => data.status_descriptions[getStatus(modality)])),
  ];
  return createElement("div.evidence.minor", {}, badges, details.filter(Boolean).join(", "));
}

function drawTurnContent(turn) {
  const time = turn.start === null ? "" : formatTime(turn.start);
  const playAttributes = { tabindex: -1, "aria-label": `Play the turn at ${time}`, onclick: () => publish("play", turn) };
  const correctButton = createElement("button.correct", { tabindex: -1, onclick: () => publish("correct", turn) }, "Correct");
  const timeElement = findElement("#player") ? createElement("button.play", playAttributes, `▸ ${time}`) : createElement("span.time.minor", {}, time);
  return [createElement("div.when", {}, timeElement, correctButton), drawFace(turn), drawText(turn), drawEmotion(turn), drawMeasurements(turn)];
}
