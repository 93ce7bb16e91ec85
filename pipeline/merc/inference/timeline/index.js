// Adds each recording's emotion distribution to a directory's index.
data.recordings.forEach(([, summary], rowIndex) => {
  setChildren(findElement("#recordings tbody").rows[rowIndex].lastChild, drawEmotionDistribution(summary.emotions));
});
