"""From run directories to statistics over seeds, tables, figures and a page."""
