"""A run's folder and its supervised process, alone or as a cell of a sweep."""
