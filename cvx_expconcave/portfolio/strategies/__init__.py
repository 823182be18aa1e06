"""The strategies. Each says what it wants to hold; the ledger does the rest."""
