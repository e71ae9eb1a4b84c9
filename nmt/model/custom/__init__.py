"""A user's own `nn.Module`. docs/models.md has the contract."""
