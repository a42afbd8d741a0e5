"""What the pages show: each module prepares one view, within a share of the size limit."""
