"""What a report is made of, and its forms: terminal text, Markdown, HTML and CSV. It knows nothing of records."""
