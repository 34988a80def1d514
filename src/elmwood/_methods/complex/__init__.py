"""The ELM in the complex domain: its inputs, its nodes and how they are chosen."""
