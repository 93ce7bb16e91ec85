// Draws the timeline. Turns that would be too narrow to see or to click are merged into one mark.
const MIN_MARK_WIDTH_PX = 26;
const MIN_TICK_SPACING_PX = 64;
const TICK_LABEL_WIDTH_PX = 40;
const MIN_VIEW_SECONDS = 5;
const TICK_INTERVALS_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400];
const timeline = findElement("#timeline");
const view = { start: 0, duration: data.duration }; // the visible range, in seconds
const expressionStyles = new Map(data.expressions);
let playheadSeconds = 0;

const formatViewPercentage = (seconds) => `${(100 * seconds) / view.duration}%`;
const isTimeVisible = (time) => view.start <= time && time <= view.start + view.duration;

/** Group the visible turns into marks that last at least `minDuration` seconds and do not overlap. */
function groupIntoMarks(laneTurns, minDuration) {
  const marks = [];
  const viewEnd = view.start + view.duration;
  const visibleTurns = laneTurns.filter(({ start, end }) => start < viewEnd && end >= view.start);
  for (const turn of visibleTurns.toSorted((a, b) => a.start - b.start)) {
    const start = Math.min(Math.max(turn.start, view.start), viewEnd - minDuration);
    const end = Math.min(viewEnd, Math.max(turn.end, start + minDuration));
    const previousMark = marks.at(-1);
    if (previousMark && start < previousMark.end - 1e-6) {
      previousMark.turns.push(turn);
      previousMark.end = Math.max(previousMark.end, Math.min(viewEnd, turn.end));
    } else {
      marks.push({ start, end, turns: [turn] });
    }
  }
  return marks;
}

function drawLabelMark(markTurns, styles, getLabel, getSymbol) {
  const distribution = computeDistribution(markTurns.map((turn) => [getLabel(turn), getTurnWeight(turn) || 1]));
  const [firstTurn] = markTurns;
  const isMerged = markTurns.length > 1;
  const symbol = isMerged ? "+" : getSymbol(firstTurn);
  const code = styles.get(distribution[0]?.[0])?.code ?? "–";
  const title = isMerged ? formatDistribution(distribution) : `${getLabel(firstTurn) ?? "no emotion"}: ${firstTurn.text ?? ""}`;
  const bar = drawStackedBar(distribution, styles);
  bar.removeAttribute("title");
  return createElement(symbol === "?" ? "i.unsure" : "i", { title }, createElement("span", {}, code, symbol), bar);
}

function getEmotionSymbol(turn) {
  if (turn.label) return "✎";
  return isEmotionUncertain(turn) ? "?" : "";
}

const getExpressionSymbol = (turn) => (isExpressionUncertain(turn) ? "?" : "");
const drawEmotionMark = (markTurns) => drawLabelMark(markTurns, emotionStyles, getEmotion, getEmotionSymbol);
const drawExpressionMark = (markTurns) =>
  drawLabelMark(markTurns, expressionStyles, (turn) => turn.expression, getExpressionSymbol);

/** Return a function that draws a mark whose height is the mean of its turns' `field`. */
function createLevelRenderer(field, unit) {
  const maxValue = turns.reduce((maximum, turn) => Math.max(maximum, turn[field] ?? 0), 0);
  return (markTurns) => {
    const mean = computeSum(markTurns.map((turn) => turn[field])) / markTurns.length;
    return createElement("i.level", { title: `${mean.toPrecision(3)}${unit}`, style: `height:${formatPercentage(mean / maxValue)}` });
  };
}

function drawLane(heading, className, laneTurns, drawMark, minDuration) {
  const marks = groupIntoMarks(laneTurns, minDuration).map(({ start, end, turns: markTurns }) => {
    const element = drawMark(markTurns);
    if (markTurns.length > 1) element.title = `${markTurns.length} turns. ${element.title}`;
    element.style.left = formatViewPercentage(start - view.start);
    element.style.width = formatViewPercentage(end - start);
    element.onclick = () => {
      const duration = Math.max(Math.min(view.duration / 2, 3 * (end - start)), end - start);
      if (markTurns.length > 1) setView((start + end - duration) / 2, duration);
      navigateToTurn(markTurns[0]);
    };
    return element;
  });
  return [heading, createElement(`div.lane.${className}`, { onclick: seekToClick }, marks)];
}

function getPointerTime({ clientX }) {
  const { left, width } = findElement(".axis").getBoundingClientRect();
  return view.start + (view.duration * (clientX - left)) / width;
}

function seekToClick(event) {
  if (!event.target.closest("i")) publish("seek", getPointerTime(event));
}

function drawTicks(widthPx) {
  const isWideEnough = (seconds) => (widthPx * seconds) / view.duration >= MIN_TICK_SPACING_PX;
  const interval = TICK_INTERVALS_SECONDS.find(isWideEnough) ?? TICK_INTERVALS_SECONDS.at(-1);
  const maxTime = view.start + view.duration * (1 - TICK_LABEL_WIDTH_PX / widthPx);
  const ticks = [];
  for (let time = Math.ceil(view.start / interval) * interval; time < maxTime; time += interval) {
    ticks.push(createElement("span", { style: `left:${formatViewPercentage(time - view.start)}` }, formatTime(time)));
  }
  return ticks;
}

function drawLanes() {
  const axis = createElement("div.lane.axis", { onclick: seekToClick });
  const widthPx = findElement(".axis")?.clientWidth || timeline.clientWidth;
  if (!widthPx) return; // the timeline is collapsed
  const minDuration = Math.min(view.duration, (MIN_MARK_WIDTH_PX * view.duration) / widthPx);
  const elements = [createElement("span"), setChildren(axis, drawTicks(widthPx))];
  for (const [name, speakerTurns] of Map.groupBy(turns, getSpeaker)) {
    const laneTurns = speakerTurns.filter((turn) => turn.isMatch);
    elements.push(...drawLane(createElement("span.who", { title: name }, name), "speaker-lane", laneTurns, drawEmotionMark, minDuration));
  }
  const measurements = [
    ["Face", "expression", drawExpressionMark],
    ["Pitch", "pitch_hz", createLevelRenderer("pitch_hz", " Hz")],
    ["Loudness", "loudness", createLevelRenderer("loudness", "")],
  ];
  for (const [name, field, drawMark] of measurements) {
    if (!turns.some((turn) => turn[field])) continue;
    const laneTurns = matchingTurns.filter((turn) => turn[field]);
    elements.push(...drawLane(createElement("span.minor", {}, name), field, laneTurns, drawMark, minDuration));
  }
  setChildren(timeline, elements);
  if (axis.clientWidth !== widthPx) drawLanes(); // the headings changed the lanes' width
}

function setPlayhead(time) {
  playheadSeconds = time;
  timeline.style.setProperty("--now", formatViewPercentage(time - view.start));
}

function setView(start, duration) {
  view.duration = Math.min(data.duration, Math.max(MIN_VIEW_SECONDS, duration));
  view.start = Math.max(0, Math.min(start, data.duration - view.duration));
  const isFullyZoomedOut = view.duration === data.duration;
  Object.assign(findElement("#pan"), { max: data.duration - view.duration, value: view.start, disabled: isFullyZoomedOut });
  findElement("#zoom-out").ariaDisabled = isFullyZoomedOut;
  findElement("#in-view").value = `${formatTime(view.start)} to ${formatTime(view.start + view.duration)}`;
  setPlayhead(playheadSeconds);
  drawLanes();
}

function panToTime(time) {
  if (!isTimeVisible(time)) setView(time - view.duration / 4, view.duration);
}

/** Zoom around `anchorTime`, which keeps its position. The default is the playhead, or else the centre. */
function zoomView(factor, anchorTime = undefined) {
  if (!data.duration) return;
  anchorTime ??= isTimeVisible(playheadSeconds) ? playheadSeconds : view.start + view.duration / 2;
  const duration = Math.max(MIN_VIEW_SECONDS, view.duration / factor);
  setView(anchorTime - ((anchorTime - view.start) * duration) / view.duration, duration);
}

if (data.duration) {
  findElement("#zoom-in").onclick = () => zoomView(2);
  findElement("#zoom-out").onclick = () => zoomView(1 / 2);
  findElement("#pan").oninput = ({ target }) => setView(target.valueAsNumber, view.duration);
  timeline.onwheel = (event) => {
    const isHorizontal = Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (event.ctrlKey) zoomView(2 ** (-event.deltaY / 200), getPointerTime(event));
    else if (isHorizontal) setView(view.start + (view.duration * event.deltaX) / timeline.clientWidth, view.duration);
    if (event.ctrlKey || isHorizontal) event.preventDefault();
  };
  new ResizeObserver(() => requestAnimationFrame(drawLanes)).observe(timeline);
  subscribe("filtered", drawLanes);
  subscribe("navigated", ({ start }) => {
    setPlayhead(start);
    panToTime(start);
  });
  setView(0, data.duration);
}
