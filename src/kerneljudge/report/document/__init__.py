"""One run as a page: HTML that works offline, or Markdown for a pull request."""
