"""Read a pasted traceback, and weigh each hazard as the cause of its error."""
