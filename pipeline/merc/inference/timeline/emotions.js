// Draws emotions. A distribution is a list of [label, fraction], and a colour always comes with its label.
const emotionStyles = new Map(data.emotions);

const drawSwatch = (emotion) => createElement("span.swatch", { style: `background:${emotionStyles.get(emotion).colour}` });

/** Convert [label, weight] pairs to a distribution that sums to 1, in descending order. */
function computeDistribution(weightedLabels) {
  const weights = new Map();
  for (const [label, weight] of weightedLabels) {
    if (label) weights.set(label, (weights.get(label) ?? 0) + weight);
  }
  const total = computeSum([...weights.values()]) || 1;
  return [...weights].map(([label, weight]) => [label, weight / total]).sort((a, b) => b[1] - a[1]);
}

const formatDistribution = (distribution) =>
  distribution.map(([label, fraction]) => `${label} ${formatPercentage(fraction)}`).join(", ");

function drawStackedBar(distribution, styles = emotionStyles) {
  const colorStops = [];
  let cumulativeFraction = 0;
  for (const [label, fraction] of distribution) {
    cumulativeFraction += fraction;
    colorStops.push(`${styles.get(label).colour} 0 ${100 * cumulativeFraction}%`);
  }
  const style = colorStops.length ? `background:linear-gradient(90deg,${colorStops})` : null;
  return createElement("span.bar", { style, title: formatDistribution(distribution) });
}

function drawEmotionDistribution(weightedLabels) {
  const distribution = computeDistribution(weightedLabels);
  const bar = drawStackedBar(distribution);
  bar.ariaHidden = true;
  return [bar, createElement("span.minor", {}, formatDistribution(distribution))];
}

function drawLegendEntry([label, { code }]) {
  return createElement("span", {}, drawSwatch(label), label, data.duration ? createElement("span.minor", {}, ` ${code}`) : null);
}

setChildren(findElement("#legend"), data.emotions.map(drawLegendEntry));
