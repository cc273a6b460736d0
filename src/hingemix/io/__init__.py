"""Data readers and model files."""
