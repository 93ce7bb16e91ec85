"""Prediction for recordings and manifests, with corrections and the timeline page."""
