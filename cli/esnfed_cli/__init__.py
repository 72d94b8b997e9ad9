"""The esnfed command: it parses, calls and prints."""
