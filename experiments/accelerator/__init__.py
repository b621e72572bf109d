"""One command that checks an accelerator against the CPU, and then times it."""
