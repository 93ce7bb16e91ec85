// Controls the player, and scrolls the transcript along with it.
const SEEK_TOLERANCE_SECONDS = 0.002; // a seek can land this much before its target
const player = findElement("#player");
const followButton = findElement("#follow");
let activeTurns = []; // those at the player's time
let stopTime = null; // the end of the turn, while a single turn is played

const isFollowing = () => followButton.hidden;

function setFollowing(isEnabled) {
  followButton.hidden = isEnabled;
}

function scrollToPlayhead() {
  const time = player.currentTime + SEEK_TOLERANCE_SECONDS;
  const turn = activeTurns.at(-1) ?? turns.findLast(({ start }) => start <= time) ?? turns[0];
  panToTime(player.currentTime);
  if (!turn?.row.checkVisibility() || !findElement("#editor").hidden) return;
  if (turn === selectedTurn && isTurnVisible(turn)) return;
  const hadFocus = transcript.contains(document.activeElement);
  selectTurn(turn);
  turn.row.scrollIntoView({ block: "center" });
  if (hadFocus) turn.row.focus({ preventScroll: true });
}

function updateActiveTurns() {
  const time = player.currentTime + SEEK_TOLERANCE_SECONDS;
  for (const turn of activeTurns) turn.row.classList.remove("now");
  activeTurns = turns.filter(({ start, end }) => start <= time && time < end);
  for (const turn of activeTurns) turn.row.classList.add("now");
  setPlayhead(player.currentTime);
}

function pauseAtStopTime() {
  if (stopTime === null) return;
  if (player.currentTime >= stopTime) player.pause();
  else requestAnimationFrame(pauseAtStopTime);
}

function togglePlayback() {
  if (player?.paused) player.play().catch(() => {}); // rejected if a pause interrupts it
  else player?.pause();
}

if (player) {
  player.ontimeupdate = () => {
    updateActiveTurns();
    if (stopTime !== null && player.currentTime >= stopTime) player.pause(); // a hidden tab has no animation frames
    if (isFollowing() && !player.paused && !player.seeking && stopTime === null) scrollToPlayhead();
  };
  // `seeked` would wait for the disk.
  player.onseeking = () => {
    setFollowing(true);
    updateActiveTurns();
    const isAtSelectedTurn = Math.abs(player.currentTime - selectedTurn?.start) < 0.05;
    if (!isAtSelectedTurn) stopTime = null;
    if (!isAtSelectedTurn || !isTurnVisible(selectedTurn)) scrollToPlayhead();
  };
  player.onpause = () => {
    if (player.paused) stopTime = null;
  };
  followButton.onclick = () => {
    setFollowing(true);
    scrollToPlayhead();
  };
  transcript.addEventListener("wheel", () => setFollowing(false), { passive: true });
  transcript.addEventListener("touchmove", () => setFollowing(false), { passive: true });
  // Dragging the scroll bar fires neither of those events.
  transcript.onscroll = () => {
    if (selectedTurn?.row.checkVisibility() && !isTurnVisible(selectedTurn)) setFollowing(false);
  };
  subscribe("seek", (time) => {
    player.currentTime = time;
  });
  subscribe("navigated", (turn) => {
    stopTime = null;
    if (turn.start < data.duration) player.currentTime = turn.start;
  });
  subscribe("play", (turn) => {
    navigateToTurn(turn, findElement("#editor").hidden);
    if (turn.start >= data.duration) return;
    stopTime = turn.end;
    player.play().then(pauseAtStopTime, () => {});
  });
}
