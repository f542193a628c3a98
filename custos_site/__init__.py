"""The Custos server: settings, routing, processes and the overview page."""
