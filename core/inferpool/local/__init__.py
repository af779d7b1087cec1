"""`inferpool up`: pools as plain processes on one machine."""
