"""The LLM loop and its token accounts."""
