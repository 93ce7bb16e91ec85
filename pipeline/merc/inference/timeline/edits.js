// Pending edits: what was typed in the page and is not in the result yet. The browser stores each
// as {value, timestamp, savedTimestamp, speakerId, start}, under its turn key and field.
const RECORD_FIELDS = { speaker: "speaker_id", text: "text", label: "corrected_label" };
const STORAGE_PREFIX = `merc/${data.storage_id}/`;
const turnsByKey = new Map(turns.map((turn) => [turn.key, turn]));
const speakerNames = new Map(data.speaker_names); // by speaker id
const pendingEdits = new Map(); // by `${turnKey}/${field}`

const storage = {
  isWorking: true,
  run(action) {
    try {
      return action(localStorage);
    } catch {
      this.isWorking = false; // it is blocked, or full
      return null;
    }
  },
  listEntries: () => storage.run(Object.entries) ?? [],
};

const getAppliedTimestamp = (key, field) => data.timestamps[key]?.[RECORD_FIELDS[field]] ?? 0;

function storeEdit(id, edit) {
  if (edit) pendingEdits.set(id, edit);
  else pendingEdits.delete(id);
  storage.run((items) => (edit ? items.setItem(STORAGE_PREFIX + id, JSON.stringify(edit)) : items.removeItem(STORAGE_PREFIX + id)));
}

const isSaved = (edit) => edit.savedTimestamp === edit.timestamp;

/** Return the pending edit of a field, unless a later edit replaced it or the model lacks its label. */
function getPendingEdit(turn, field) {
  const edit = pendingEdits.get(`${turn.key}/${field}`);
  if (!edit || edit.timestamp <= getAppliedTimestamp(turn.key, field)) return undefined;
  return field === "label" && edit.value && !emotionStyles.has(edit.value) ? undefined : edit;
}

const listEditedFields = (turn) => EDITABLE_FIELDS.filter((field) => turn[field] !== turn.original[field]);

function setField(turn, field, value) {
  const id = `${turn.key}/${field}`;
  const previous = getPendingEdit(turn, field);
  turn[field] = value;
  // Once an edit is in a saved file, taking it back is an edit too.
  if (value === turn.original[field] && !previous?.savedTimestamp) return storeEdit(id, null);
  // The timestamp must exceed the one that it replaces, whatever this machine's clock says.
  const timestamp = Math.max(Date.now(), 1 + getAppliedTimestamp(turn.key, field), 1 + (previous?.timestamp ?? 0));
  const speakerId = field === "speaker" ? [...speakerNames].find(([, name]) => name === value)?.[0] : undefined;
  storeEdit(id, { value, timestamp, savedTimestamp: previous?.savedTimestamp, speakerId, start: turn.start });
}

/** Read the stored edits, drop those that the result has, and return the turns that change. */
function loadEdits() {
  pendingEdits.clear();
  for (const [storageKey, json] of storage.listEntries()) {
    if (!storageKey.startsWith(STORAGE_PREFIX)) continue;
    const id = storageKey.slice(STORAGE_PREFIX.length);
    const edit = JSON.parse(json);
    if (isSaved(edit) && edit.timestamp <= getAppliedTimestamp(...id.split("/"))) storeEdit(id, null);
    else pendingEdits.set(id, edit);
  }
  return turns.filter(applyPendingEdits);
}

/** Set the turn's fields from its pending edits, and return whether any has changed. */
function applyPendingEdits(turn) {
  const before = EDITABLE_FIELDS.map((field) => turn[field]);
  for (const field of EDITABLE_FIELDS) {
    const edit = getPendingEdit(turn, field);
    // The chosen speaker may have been renamed since.
    if (speakerNames.has(edit?.speakerId)) turn[field] = speakerNames.get(edit.speakerId);
    else turn[field] = edit ? edit.value : turn.original[field];
  }
  return EDITABLE_FIELDS.some((field, index) => turn[field] !== before[index]);
}

function isEditShown(id) {
  const [key, field] = id.split("/");
  return turnsByKey.has(key) && getPendingEdit(turnsByKey.get(key), field) !== undefined;
}

const listShownEdits = () => [...pendingEdits].filter(([id]) => isEditShown(id)).map(([, edit]) => edit);
const listOrphanedEdits = () =>
  [...pendingEdits].filter(([id]) => !isEditShown(id)).map(([id, edit]) => ({ field: id.split("/")[1], ...edit }));

/** A page of 0.4.0 stored each edit under ["merc", page, id, start, text, field, replaced value]. */
function migrateStoredEdits() {
  const turnsByContent = new Map(turns.map((turn) => [JSON.stringify([turn.source.id, turn.source.start, turn.source.text]), turn]));
  for (const [storageKey, value] of storage.listEntries()) {
    if (!storageKey.startsWith('["merc",')) continue;
    const [, , id, start, text, field, replacedValue] = JSON.parse(storageKey);
    const turn = turnsByContent.get(JSON.stringify([id, start, text]));
    if (!turn) continue;
    if (turn.original[field] === replacedValue) setField(turn, field, value || null);
    applyPendingEdits(turn);
    storage.run((items) => items.removeItem(storageKey));
  }
}

loadEdits();
migrateStoredEdits();
addEventListener("storage", () => publish("edited", loadEdits())); // in another tab
