"""JSON text and splicing, protobuf fields, shell quoting, and shared wording."""
