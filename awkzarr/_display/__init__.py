"""What people see of a dataset: summaries, HTML, plots and the widget."""
