// Saves all turns as a manifest. `label` holds only what a person set, and never the model's guess.
const FORMULA = /^'*(?:\s*[=+\-@]|[\t\r])/; // as in io/spreadsheets.py
const MAX_LISTED_EDIT_COUNT = 10;
const isEverythingSaved = () => listShownEdits().every(isSaved);
let hasPageMoved = true;

function formatCell(value) {
  const text = typeof value === "string" && FORMULA.test(value) ? `'${value}` : String(value ?? "");
  return /[",\r\n]|^\s/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** Return the absolute path of a directory that is given relative to the page, or null. */
function resolveDirectory(relativePath) {
  if (location.protocol !== "file:") return null;
  const { host, pathname } = new URL(`${relativePath.split("/").map(encodeURIComponent).join("/")}/`, location);
  try {
    return (host && `//${host}`) + decodeURIComponent(pathname).replace(/^\/(?=[a-z]:)/i, "");
  } catch {
    return null; // the path is not UTF-8
  }
}

/** A path that leads out of the page's directory holds only where the page was written. */
async function detectMove() {
  if (!crypto.subtle || resolveDirectory(".") === null) return;
  const path = decodeURIComponent(new URL(".", location).pathname);
  const hash = new Uint8Array(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(path)));
  const digits = Array.from(hash, (byte) => byte.toString(16).padStart(2, "0")).join("");
  hasPageMoved = !digits.startsWith(data.location_hash);
}

/** Return a function that makes a media cell absolute, since the browser chooses where the file goes. */
function createPathResolver() {
  const example = turns.map(({ source }) => source.media ?? source.audio).find(Boolean);
  if (!example) return (name) => name;
  const isPathValid = data.media_directory !== null && !(hasPageMoved && data.media_directory.startsWith(".."));
  const directory = isPathValid ? resolveDirectory(data.media_directory) : null;
  if (directory !== null) return (name) => directory + name;
  const fallback = data.media_copy ? "to use the page's copy" : "if you will put the manifest there";
  const typed = prompt(`Which directory holds ${example}? Leave this empty ${fallback}.`)?.trim();
  if (typed) return (name) => `${typed.replace(/^"|"$/g, "")}/${name}`;
  return (name) => (data.media_copy ? (resolveDirectory(".") ?? "") + data.media_copy : name);
}

/** A turn that goes to another known speaker takes their face region and their channel. */
function getSpeakerCells(turn) {
  if (turn.speaker === turn.original.speaker) return {};
  const sources = turns.map(({ source }) => source).filter(({ speaker, media }) => speaker === turn.speaker && media === turn.source.media);
  if (!sources.length) return {};
  const getCommonValue = (column) => (listUnique(sources.map((source) => source[column])).length > 1 ? null : sources[0][column]);
  return { face_region: getCommonValue("face_region"), audio_channel: getCommonValue("audio_channel") };
}

/** The fields are those of PageState in corrections/saved_manifest.py. */
function formatPageState(turn, savedAt) {
  const edited = { ...turn.edited };
  for (const field of EDITABLE_FIELDS) {
    const edit = getPendingEdit(turn, field);
    if (edit) edited[RECORD_FIELDS[field]] = edit.timestamp;
  }
  const state = { turn: turn.key, storage: data.storage_id, revision: data.revision_id, saved: savedAt };
  if (Object.keys(edited).length) state.edited = edited;
  if (!turn.label && turn.source.label) state.source_label = turn.source.label;
  return JSON.stringify(state);
}

function createManifestRow(turn, resolvePath, savedAt) {
  const { source, speaker, text, language } = turn;
  const row = {
    ...source,
    ...getSpeakerCells(turn),
    media: source.media && resolvePath(source.media),
    audio: source.audio && resolvePath(source.audio),
    speaker,
    text,
    language,
    label: turn.label ?? source.label,
    model_label: turn.prediction,
    page_state: formatPageState(turn, savedAt),
  };
  return data.columns.map((column) => row[column]);
}

/** Return a name that this browser has not downloaded before, so that it does not rename the file. */
function chooseFileName(savedAt) {
  const name = `${data.file_stem.replace(/[\\/:*?"<>|~%]|^\./g, "_")}-corrected`;
  const storageKey = `merc-download/${name}`;
  // A page of 0.4.0 recorded that it had saved, but not under which name.
  const isRecorded = storage.listEntries().some(([key]) => key === storageKey || key.endsWith(',"saved"]'));
  const isUsed = isRecorded || !storage.isWorking;
  storage.run((items) => items.setItem(storageKey, "1"));
  const localTime = new Date(savedAt - 60_000 * new Date(savedAt).getTimezoneOffset());
  const suffix = localTime.toISOString().replace(/[-:.Z]/g, "").replace("T", "-");
  return isUsed ? `${name}-${suffix}.csv` : `${name}.csv`;
}

function showOrphanedEdits() {
  const edits = listOrphanedEdits();
  const descriptions = edits
    .slice(0, MAX_LISTED_EDIT_COUNT)
    .map(({ field, value, start }) => `${field} “${value ?? ""}”${start === null ? "" : ` at ${formatTime(start)}`}`);
  findElement("#orphaned-edits").hidden = !edits.length;
  findElement("#orphaned-edits").textContent =
    `${formatCount(edits.length, "correction")} cannot be shown, since the turn or the model has changed: ${descriptions.join(", ")}.`;
}

function showPendingEdits() {
  const unsaved = storage.isWorking ? "not saved" : "not saved, and this browser will not keep them";
  const status = isEverythingSaved() ? "saved" : unsaved;
  const count = listShownEdits().length;
  findElement("#unsaved").value = count ? `${formatCount(count, "correction")}, ${status}` : "";
  findElement("#discard").hidden = !pendingEdits.size;
  if (!isEverythingSaved()) findElement("#after-saving").replaceChildren();
  showOrphanedEdits();
}

const moveDetection = detectMove();

findElement("#save").onclick = async () => {
  closeEditor();
  await moveDetection;
  const resolvePath = createPathResolver();
  const savedAt = Date.now();
  const rows = turns.map((turn) => createManifestRow(turn, resolvePath, savedAt));
  const lines = [data.columns, ...rows].map((row) => `${row.map(formatCell).join(",")}\r\n`);
  const fileName = chooseFileName(savedAt);
  createElement("a", { href: URL.createObjectURL(new Blob(lines, { type: "text/csv" })), download: fileName }).click();
  for (const [id, edit] of pendingEdits) {
    if (isEditShown(id)) storeEdit(id, { ...edit, savedTimestamp: edit.timestamp });
  }
  showPendingEdits();
  const formatCommand = (name) => createElement("code", {}, `merc ${name}`);
  setChildren(findElement("#after-saving"), [
    `Your browser has downloaded ${fileName}. Give it to `,
    formatCommand("predict"),
    " for new guesses, or to ",
    formatCommand("extract"),
    " to train on your labels.",
  ]);
};

findElement("#discard").onclick = () => {
  if (!confirm(`Take back ${formatCount(pendingEdits.size, "correction")}? A saved file stays as it is.`)) return;
  closeEditor();
  for (const id of [...pendingEdits.keys()]) storeEdit(id, null);
  publish("edited", turns.filter(applyPendingEdits));
};

addEventListener("beforeunload", (event) => {
  if (!storage.isWorking && !isEverythingSaved()) event.preventDefault();
});
subscribe("edited", showPendingEdits);
subscribe("typed", showPendingEdits);
showPendingEdits();
