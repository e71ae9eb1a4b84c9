"""Tables, charts and comparisons. This package reads records, never models."""
