"""Reading recorded steps from files, and drawing batches from them."""
