"""One suite over every registered stage, source and format. To add a case, see cases.py."""
