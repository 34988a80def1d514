"""What a fit found out about its model, and the page that shows it."""
