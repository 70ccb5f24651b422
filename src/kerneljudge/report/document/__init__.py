"""A run or a study as a page: HTML that works offline, or Markdown for a pull request."""
