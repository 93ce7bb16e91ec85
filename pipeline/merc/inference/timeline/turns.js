// The turns, and the event bus through which the page's components communicate.
const MIN_EMOTION_PROBABILITY = 0.5; // below it, a prediction is shown as uncertain
const MIN_FACE_CONFIDENCE = 0.7; // the mean confidence is 0.65 for a wrong face and 0.81 for a correct one
const EDITABLE_FIELDS = ["speaker", "text", "label"];
const UNKNOWN_SPEAKER = "unknown speaker";

const eventBus = new EventTarget();
const subscribe = (name, listener) => eventBus.addEventListener(name, (event) => listener(event.detail));
const publish = (name, detail) => eventBus.dispatchEvent(new CustomEvent(name, { detail }));

const turns = data.turns.map((turn, index) => ({
  ...turn,
  index,
  start: turn.source.start ?? (data.duration ? 0 : null),
  end: turn.source.end ?? data.duration,
  original: { speaker: turn.source.speaker, text: turn.source.text, label: turn.corrected_label },
  probabilities: turn.probabilities
    .map((probability, labelIndex) => [data.emotions[labelIndex][0], probability])
    .sort((a, b) => b[1] - a[1]),
}));

const getEmotion = (turn) => turn.label ?? turn.prediction;
const getSpeaker = (turn) => turn.speaker ?? UNKNOWN_SPEAKER;
const isEmotionUncertain = (turn) =>
  !turn.label && turn.prediction && turn.probabilities[0][1] < MIN_EMOTION_PROBABILITY;
const isExpressionUncertain = (turn) =>
  turn.face_confidence < MIN_FACE_CONFIDENCE || turn.expression_probability < MIN_EMOTION_PROBABILITY;

/** Format seconds as m:ss, or as h:mm:ss from one hour on. */
function formatTime(seconds) {
  const minutesAndSeconds = new Date(1000 * seconds).toISOString().slice(14, 19);
  if (seconds < 3600) return minutesAndSeconds.replace(/^0/, "");
  return `${Math.floor(seconds / 3600)}:${minutesAndSeconds}`;
}
