"""The model families, one folder each, behind `family.ModelConfig` and `interface.Model`."""
