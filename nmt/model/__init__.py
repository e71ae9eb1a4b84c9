"""The Nematus model in plain PyTorch: the definition that every back end must match."""
