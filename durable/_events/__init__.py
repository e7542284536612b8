"""PraisonAI's low-level journal API on our stores, for loops that record by hand."""
