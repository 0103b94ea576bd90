"""Read the tables that people keep in files. Nothing here fits or prints."""
