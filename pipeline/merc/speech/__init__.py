"""Voice activity detection, speech recognition, speaker embeddings and diarization."""
