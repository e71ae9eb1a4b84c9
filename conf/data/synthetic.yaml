# Random ids with the sentence lengths of Nematus's speed test. Naming data.source and data.target replaces it.
name: synthetic
