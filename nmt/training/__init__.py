"""One update, the loop around it, and everything that keeps a run healthy."""
