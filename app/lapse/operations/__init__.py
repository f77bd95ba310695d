"""What operators can do, written once. The command line and the web only render it."""
