"""Function problems: a reference and its inputs. Most other formats are parsers over these."""
