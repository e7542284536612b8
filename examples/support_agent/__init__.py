"""A support agent that looks up an order, refunds it and emails the customer."""
