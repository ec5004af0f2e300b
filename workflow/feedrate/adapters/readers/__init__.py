"""Each format through its own library, for a DataLoader and for DALI's external source."""
