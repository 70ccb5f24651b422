"""Other harnesses' result files, as observations. Each module reads one format."""
