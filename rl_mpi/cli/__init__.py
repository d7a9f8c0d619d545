"""The commands: flags and config files in, exit statuses out."""
