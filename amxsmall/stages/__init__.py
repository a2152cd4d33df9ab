"""What is done to rows, a batch at a time: models, filters and redaction. No file is read or written here."""
