"""Parses and edits JSON and protobuf, searches bytes, and builds the wording of messages."""
