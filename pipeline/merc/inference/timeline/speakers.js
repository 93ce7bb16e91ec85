// Draws each speaker's talk time and emotion distribution, as speakers.csv has them.
const hasTimes = turns.every((turn) => turn.start !== null && turn.end !== null);
const getTurnWeight = (turn) => (hasTimes ? Math.max(0, turn.end - turn.start) : 1);

function drawSpeakers() {
  const totalWeight = computeSum(turns.map(getTurnWeight)) || 1;
  const speakers = [...Map.groupBy(turns, getSpeaker)]
    .map(([name, speakerTurns]) => ({ name, speakerTurns, weight: computeSum(speakerTurns.map(getTurnWeight)) }))
    .sort((a, b) => b.weight - a.weight);
  const rows = speakers.map(({ name, speakerTurns, weight }) =>
    createElement(
      "tr",
      {},
      createElement("th", { scope: "row", dir: "auto" }, name),
      createElement("td", {}, hasTimes && `${formatTime(Math.round(weight))} `, createElement("span.minor", {}, formatPercentage(weight / totalWeight))),
      createElement("td", {}, speakerTurns.length),
      createElement("td", {}, drawEmotionDistribution(speakerTurns.map((turn) => [getEmotion(turn), getTurnWeight(turn)]))),
    ),
  );
  setChildren(findElement("#speakers tbody"), rows);
}

if (!hasTimes) findElement("#speakers th:nth-child(2)").textContent = "Share";
drawSpeakers();
subscribe("edited", drawSpeakers);
// On a phone, the editor needs the height that the overview takes.
subscribe("correct", () => {
  findElement("#overview-toggle input").checked = false;
});
