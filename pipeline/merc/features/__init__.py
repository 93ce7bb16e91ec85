"""Feature extractors, which compute one vector per utterance and modality."""
