"""matplotlib figures. Import these only when there is something to draw."""
