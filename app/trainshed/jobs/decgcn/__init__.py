"""DecGCN: substitutes and complements, each with its own vectors."""
