"""Writing results: tables, pages and the terminal's text. Nothing here computes."""
