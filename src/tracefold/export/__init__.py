"""Finding nsys, and exporting its reports to SQLite."""
