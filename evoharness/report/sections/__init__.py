"""The report's sections. Each module's `section(source)` gives its figures and its findings."""
