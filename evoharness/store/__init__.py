"""The journal, which is the record, and the DuckDB database, which is how you read it."""
