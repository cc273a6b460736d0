"""Results to HTML and PDF."""
