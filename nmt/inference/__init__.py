"""Using a trained model: opening it, translating, scoring and judging translations."""
