"""The choice of an engine, its cache, the fallback, the options and the report."""
